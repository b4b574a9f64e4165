/* The stats as text for people. Both end in the verdict. */
#pragma once

#include "report/terminal.h"
#include "report/verdict.h"

/* What `mdsfs stats` prints. */
void text_add_stats(struct terminal *t, const struct record *r);
/* What `mdsfs run` prints. */
void text_add_summary(struct buffer *out, const struct record *r);

/* The verdict and its cure, each in a paragraph. */
void text_add_verdict(struct terminal *t, const struct verdict *verdict);
