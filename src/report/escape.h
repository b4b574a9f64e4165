/* Names come from users and servers, and may hold anything. These keep them text wherever they are shown. */
#pragma once

#include "base/buffer.h"

enum escape_for {
	ESCAPE_TERMINAL,
	ESCAPE_HTML,  /* in text, or in a quoted attribute */
	ESCAPE_LABEL, /* inside a Prometheus label's quotes */
};

/* Appends valid UTF-8. A byte that isn't part of any, and each control character, is spelled out as \xNN.
 * Past about `limit` bytes of output, the rest becomes "...". */
void escape_add(struct buffer *out, enum escape_for medium, const char *text, size_t limit);
