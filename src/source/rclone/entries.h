/* The answers to rclone's operations/list and operations/stat. */
#pragma once

#include "base/buffer.h"
#include "source/source.h"

/* Reports each entry of {"list": [...]} or {"item": ...}. Returns how many, or -EPROTO. */
int64_t rclone_entries_report(const struct buffer *answer, struct source_list *list);
