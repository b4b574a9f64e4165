/* Sizes, counts and times as people type and read them. */
#pragma once

#include <stdint.h>

/* "200G", "1.5 TiB", "512mb", "4096". K, M, G, T and P are powers of 1024. Returns 0 or -EINVAL. */
int units_parse_size(const char *text, uint64_t *bytes);
/* "30" (seconds), "500ms", "2.5s", "5m", "1h". Returns 0 or -EINVAL. */
int units_parse_duration(const char *text, uint64_t *nanoseconds);

/* Returned by value, so that `units_size(n).text` can be an argument. */
struct units_text {
	char text[32];
};

struct units_text units_size(uint64_t bytes);           /* "1.5 GiB" */
struct units_text units_count(uint64_t count);          /* "1,281,167" */
struct units_text units_duration(uint64_t nanoseconds); /* "850 us", "12.5 ms", "3.2 s", "4 min 10 s" */
