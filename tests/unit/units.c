#include <criterion/criterion.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"

Test(units, sizes_are_read_as_people_type_them)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} cases[] = {
	    {"4096", 4096}, {"200G", 200 * GIB}, {"1.5 TiB", 1536 * GIB}, {"512mb", 512 * MIB}, {".5k", 512}};
	static const char *const wrong[] = {"",    "G",    "-1G", "1,5G",     "1e9",
	                                    "nan", "0x10", "2GG", "9999999P", "1.2.3"};
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		cr_assert(units_parse_size(cases[i].text, &bytes) == 0 && bytes == cases[i].bytes, "%s",
		          cases[i].text);
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		cr_assert_lt(units_parse_size(wrong[i], &bytes), 0, "%s", wrong[i]);
}

Test(units, a_bare_duration_is_seconds)
{
	uint64_t duration;

	cr_assert(units_parse_duration("2.5", &duration) == 0 && duration == 2500 * MILLISECOND);
	cr_assert(units_parse_duration("5m", &duration) == 0 && duration == 300 * SECOND);
	cr_assert(units_parse_duration("500ms", &duration) == 0 && duration == 500 * MILLISECOND);
	cr_assert_lt(units_parse_duration("5 days", &duration), 0);
}

Test(units, figures_are_shown_for_people)
{
	cr_assert_str_eq(units_size(1023).text, "1023 B");
	cr_assert_str_eq(units_size(MIB - 1).text, "1.0 MiB");
	cr_assert_str_eq(units_size(UINT64_MAX).text, "16.0 EiB");
	cr_assert_str_eq(units_count(1281167).text, "1,281,167");
	cr_assert_str_eq(units_duration(250 * SECOND).text, "4 min 10 s");
}

Test(error, a_name_cannot_break_the_line_or_drive_the_terminal)
{
	struct error error;

	error_set(&error, -1, "%s: gone", "a\nb\033[2J");
	cr_assert_str_eq(error.text, "a\\x0ab\\x1b[2J: gone");
}
