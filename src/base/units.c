#include "base/units.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/macros.h"

/* Returns what follows the number and its spaces, or NULL. strtod would also take "nan", "-1" and "0x10". */
static const char *parse_number(const char *text, long double *value)
{
	long double divisor = 0;
	int digits = 0;

	for (*value = 0; isdigit((unsigned char)*text) || (*text == '.' && divisor == 0); text++) {
		if (*text == '.') {
			divisor = 1;
			continue;
		}
		*value = *value * 10 + (*text - '0');
		divisor *= 10;
		digits++;
	}
	if (divisor > 0)
		*value /= divisor;
	return digits ? text + strspn(text, " ") : NULL;
}

static int scale(long double value, uint64_t unit, uint64_t *result)
{
	if (!(value * unit < 0x1p62L))
		return -EINVAL;
	*result = (uint64_t)(value * unit + 0.5L);
	return 0;
}

int units_parse_size(const char *text, uint64_t *bytes)
{
	static const char prefixes[] = "KMGTP";
	long double value;
	uint64_t unit = 1;

	text = parse_number(text, &value);
	if (!text)
		return -EINVAL;
	const char *prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
	if (prefix) {
		unit = KIB << (10 * (prefix - prefixes));
		text += 1 + (tolower((unsigned char)text[1]) == 'i');
	}
	text += tolower((unsigned char)*text) == 'b';
	return *text ? -EINVAL : scale(value, unit, bytes);
}

int units_parse_duration(const char *text, uint64_t *nanoseconds)
{
	static const struct {
		const char *name;
		uint64_t unit;
	} suffixes[] = {{"", SECOND},       {"ms", MILLISECOND},  {"s", SECOND},
	                {"m", 60 * SECOND}, {"min", 60 * SECOND}, {"h", 3600 * SECOND}};
	long double value;

	text = parse_number(text, &value);
	for (size_t i = 0; text && i < ARRAY_SIZE(suffixes); i++)
		if (strcasecmp(text, suffixes[i].name) == 0)
			return scale(value, suffixes[i].unit, nanoseconds);
	return -EINVAL;
}

struct units_text units_size(uint64_t bytes)
{
	struct units_text out;
	double value = (double)bytes / 1024;
	int prefix = 0;

	for (; value >= 1023.95; prefix++)
		value /= 1024;
	if (bytes < 1024)
		snprintf(out.text, sizeof(out.text), "%" PRIu64 " B", bytes);
	else
		snprintf(out.text, sizeof(out.text), "%.1f %ciB", value, "KMGTPE"[prefix]);
	return out;
}

struct units_text units_count(uint64_t count)
{
	struct units_text out = {{0}};
	char digits[24];
	int length = snprintf(digits, sizeof(digits), "%" PRIu64, count), used = 0;

	for (int i = 0; i < length; i++) {
		if (i > 0 && (length - i) % 3 == 0)
			out.text[used++] = ',';
		out.text[used++] = digits[i];
	}
	return out;
}

struct units_text units_duration(uint64_t nanoseconds)
{
	struct units_text out;
	unsigned seconds = (unsigned)(nanoseconds / SECOND);

	if (nanoseconds < MILLISECOND)
		snprintf(out.text, sizeof(out.text), "%.0f us", (double)nanoseconds / 1e3);
	else if (nanoseconds < SECOND)
		snprintf(out.text, sizeof(out.text), "%.1f ms", (double)nanoseconds / 1e6);
	else if (seconds < 120)
		snprintf(out.text, sizeof(out.text), "%.1f s", (double)nanoseconds / 1e9);
	else if (seconds < 7200)
		snprintf(out.text, sizeof(out.text), "%u min %u s", seconds / 60, seconds % 60);
	else
		snprintf(out.text, sizeof(out.text), "%u h %u min", seconds / 3600, seconds / 60 % 60);
	return out;
}
