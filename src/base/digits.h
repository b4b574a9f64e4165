/* Numbers as text where snprintf can't be used, as in a signal handler. Each adds a NUL and points at it. */
#pragma once

#include <stdint.h>

static inline char *digits_decimal(char *out, uint32_t number)
{
	uint32_t place = 1;

	while (number / place >= 10)
		place *= 10;
	for (; place; place /= 10)
		*out++ = (char)('0' + number / place % 10);
	*out = '\0';
	return out;
}

/* Always 16 digits. */
static inline char *digits_hex64(char *out, uint64_t number)
{
	for (int shift = 60; shift >= 0; shift -= 4)
		*out++ = "0123456789abcdef"[number >> shift & 15];
	*out = '\0';
	return out;
}
