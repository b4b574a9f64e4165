#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/mem.h"
#include "report/escape.h"
#include "report/json.h"
#include "report/live.h"
#include "report/page.h"
#include "report/prometheus.h"
#include "report/text.h"

static void expect_escape(enum escape_for medium, const char *text, const char *expected)
{
	AUTO_BUFFER struct buffer out = {0};

	escape_add(&out, medium, text, 100);
	cr_assert_str_eq(out.data, expected, "got %s", out.data);
}

static void expect_json(const char *name, const char *expected)
{
	json_auto_t *list = json_pack("[o]", json_from_name(name, 100));
	AUTO_BUFFER struct buffer out = {0};

	json_add(&out, list);
	cr_assert_str_eq(out.data, expected, "got %s", out.data);
}

Test(escape, names_stay_text_in_every_medium)
{
	expect_json("a\"\\\n猫🐈", "[\"a\\\"\\\\\\n\\u732B\\uD83D\\uDC08\"]");
	expect_escape(ESCAPE_HTML, "<a b='\"&ľ>", "&#60;a b=&#39;&#34;&#38;ľ&#62;");
	expect_escape(ESCAPE_LABEL, "a\"\n\xff", "a\\\"\\\\x0a\\\\xff");
	expect_escape(ESCAPE_TERMINAL, "\033[2J\xc2\x9b", "\\x1b[2J\\xc2\\x9b");
	expect_escape(ESCAPE_TERMINAL, "", "");
}

Test(escape, what_only_looks_like_utf8_is_replaced)
{
	expect_json("\xc0\xaf", "[\"\\uFFFD\\uFFFD\"]");
	expect_json("\xed\xa0\x80", "[\"\\uFFFD\\uFFFD\\uFFFD\"]");
	expect_json("\xf4\x90\x80\x80", "[\"\\uFFFD\\uFFFD\\uFFFD\\uFFFD\"]");
	expect_json("cut \xe7\x8c", "[\"cut \\uFFFD\\uFFFD\"]");
}

/* A minute of forty workers and eight ranks. */
static struct record *busy_record(void)
{
	struct record *r = mem_new(struct record);
	struct totals *total = &r->counts.total;

	snprintf(r->values.source_name, sizeof(r->values.source_name), "remote:/data/\033[31m");
	for (uint32_t i = 0; i < 40; i++) {
		r->counts.readers[i] =
		    (struct record_reader){.pid = i, .name = "python", .seen = 1, .samples = 99};
		r->schedules[i % 8] =
		    (struct record_schedule){.used = true, .last = {.folder = "train", .rank = i % 8}};
	}
	for (total->time = SECOND; total->time < 60 * SECOND; total->time += SECOND) {
		total->outcomes[OPEN_MISS] += 100;
		total->waited[WAIT_UNFORESEEN] += SECOND;
		record_remember(r);
	}
	return r;
}

/* Returns the number of lines. */
static size_t check_width(const char *screen, size_t width)
{
	size_t lines = 1, column = 0;

	for (const char *at = screen; *at; at++) {
		if (*at == '\033') {
			cr_assert_eq(strncmp(at, "\033[K", 3), 0, "no colour was asked for");
			at += 2;
		} else if (*at == '\n') {
			lines++;
			column = 0;
		} else if (++column > width) {
			cr_assert_fail("wider than %zu:\n%s", width, screen);
		}
	}
	return lines;
}

Test(live, the_screen_fits_any_window)
{
	AUTO_FREE struct live *live = mem_new(struct live);

	live->interval = SECOND;
	live_update(live, busy_record());
	for (size_t height = 1; height < 70; height += 1 + height / 8) {
		for (size_t width = 1; width < 400; width += 1 + width / 4) {
			AUTO_BUFFER struct buffer out = {0};
			struct terminal t = {.out = &out, .width = width, .height = height, .live = true};

			live_draw(live, &t);
			cr_assert_leq(check_width(out.data, width), height);
			if (width >= 50 && height >= 2)
				cr_assert(strstr(out.data, "with no schedule"), "%zu by %zu:\n%s", width,
				          height, out.data);
		}
	}
	live_free(live);
}

/* No half-done update can leave anything worse than this. */
Test(showing, a_record_of_arbitrary_numbers_can_be_shown)
{
	for (unsigned seed = 1; seed <= 6; seed++) {
		AUTO_FREE struct live *live = mem_new(struct live);
		AUTO_BUFFER struct buffer out = {0};
		struct record *r = busy_record();
		struct terminal t = {.out = &out, .width = 100, .height = 50, .live = true};
		unsigned state = seed;

		for (size_t i = 0; i < sizeof(r->counts); i++)
			((unsigned char *)&r->counts)[i] =
			    rand_r(&state) % 6 < (int)seed ? (unsigned char)rand_r(&state) : 0;
		for (size_t i = 0; i < RECORD_READERS; i++)
			r->counts.readers[i].name[sizeof(r->counts.readers[i].name) - 1] = '\0';
		for (size_t i = 0; i < RECORD_EPOCHS; i++)
			r->counts.epochs[i].folder[20] = '\0';
		json_add_stats(&out, r, true);
		cr_assert_leq(out.size, JSON_XATTR_LIMIT);
		prometheus_add(&out, r);
		cr_assert_not(strstr(out.data, " nan\n") || strstr(out.data, " inf\n"));
		page_add(&out, r);
		text_add_summary(&out, r);
		record_remember(r);
		live->interval = SECOND;
		live_update(live, r);
		live_draw(live, &t);
		live_free(live);
	}
}
