#include <criterion/criterion.h>
#include <errno.h>

#include "base/clock.h"
#include "source/http/pace.h"
#include "source/http/response.h"
#include "source/web/site.h"

Test(http_url, is_taken_as_people_paste_it)
{
	AUTO_URL struct url url = {0};

	cr_assert_eq(url_parse("HTTPS://ann:p%40s@s@Example.ORG:443/a b/100%/%41é?x=1 2#part", &url), 0);
	cr_assert_str_eq(url.origin, "https://example.org");
	cr_assert_str_eq(url.user, "ann");
	cr_assert_str_eq(url.password, "p@s@s");
	cr_assert_str_eq(url.path, "/a%20b/100%25/%41%C3%A9");
	cr_assert_str_eq(url.query, "x=1%202");
}

Test(http_url, nonsense_is_refused)
{
	static const char *const texts[] = {"http://",        "http://:80/", "http://a:b/",
	                                    "http://a:65536", "http://a b/", "file:///x"};
	struct url url;

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		cr_assert_eq(url_parse(texts[i], &url), -EINVAL, "%s", texts[i]);
}

static bool trusts(const char *from_text, const char *to_text)
{
	AUTO_URL struct url from = {0};
	AUTO_URL struct url to = {0};

	cr_assert(url_parse(from_text, &from) == 0 && url_parse(to_text, &to) == 0);
	return url_shares_trust(&from, &to);
}

Test(http_url, a_login_stays_with_its_origin)
{
	cr_assert(trusts("http://[::1]/a", "http://[::1]:80/b"));
	cr_assert(trusts("http://host/", "https://host/"));
	cr_assert_not(trusts("https://host/", "http://host/"));
	cr_assert_not(trusts("http://host/", "http://host:81/"));
	cr_assert_not(trusts("http://host/", "http://host@other/"));
}

Test(http_url, secrets_leave_the_command_line)
{
	char source[] = "https://ann:pw@host/a@b", manifest[] = "--manifest=http://host/m?sig=1",
	     plain[] = "s3://b/p";
	char *argv[] = {"mdsfs", source, manifest, plain};

	url_hide_secrets(4, argv);
	cr_assert_str_eq(source, "https://xxxxxx@host/a@b");
	cr_assert_str_eq(manifest, "--manifest=http://host/m?xxxxx");
	cr_assert_str_eq(argv[1], "https://ann:pw@host/a@b");
	cr_assert_eq(argv[3], plain);
	free(argv[1]);
	free(argv[2]);
}

static bool same_place(const char *a, const char *b)
{
	char *identities[2];

	for (int i = 0; i < 2; i++) {
		struct site site;

		cr_assert_eq(site_open(&site, &(struct source_options){.address = i ? a : b}, NULL), 0);
		identities[i] = site_identity(&site);
		cr_assert_null(strstr(identities[i], "secret"));
		site_close(&site);
	}
	bool same = !strcmp(identities[0], identities[1]);

	free(identities[0]);
	free(identities[1]);
	return same;
}

Test(http_url, every_spelling_of_a_place_names_one_cache)
{
	cr_assert(same_place("http://HOST:80/a b/", "http://ann:secret@host/%61%20b"));
	cr_assert(
	    same_place("http://host/f?id=1&X-Amz-Signature=secret", "http://host/f?id=1&X-Amz-Signature=2"));
	cr_assert_not(same_place("http://host/f?id=1", "http://host/f?id=secret"));
}

static struct http_response response_of(const char *header)
{
	struct http_response response = {0};

	for (size_t length; (length = strcspn(header, "\n")); header += length + 1)
		http_response_add(&response, header, length);
	return response;
}

Test(http_response, headers_are_read_in_any_case)
{
	struct http_response response =
	    response_of("HTTP/1.1 100 Continue\nETag: x\nHTTP/1.0 206 OK\r\ncontent-range: bytes 5-9/20\r\n"
	                "RETRY-AFTER:7\nContent-Length: -1\nContent-Encoding: identity\n");

	cr_assert(response.code == 206 && response.old && !response.encoded && !response.etag);
	cr_assert(response.start == 5 && response.total == 20 && response.length == HTTP_UNKNOWN);
	cr_assert_eq(response.retry_after, 7 * SECOND);
	cr_assert_eq(response_of("HTTP/1.1 503 x\nRetry-After: Fri, 01 Jan 2100 00:00:00 GMT\n").retry_after,
	             3600 * SECOND);
}

Test(http_response, a_version_is_compared_with_its_own_kind)
{
	struct http_response response = response_of(
	    "HTTP/1.1 200 OK\nETag: W/\"abc-gzip\"\nLast-Modified: Thu, 01 Jan 1970 00:01:00 GMT\n");

	cr_assert(http_response_matches(&response, http_version_of_etag("abc")));
	cr_assert(http_response_matches(&response, http_version_of_time(60)));
	cr_assert(http_response_matches(&response, HTTP_ANY_VERSION));
	cr_assert_not(http_response_matches(&response, http_version_of_etag("\"abd\"")));
	cr_assert_not(http_response_matches(&response, http_version_of_time(61)));
}

Test(http_response, times_have_zones)
{
	cr_assert_eq(http_parse_time("2001-09-09T01:46:40.000Z"), 1000000000);
	cr_assert_eq(http_parse_time("2001-09-09T03:46:40+02:00"), 1000000000);
	cr_assert_eq(http_parse_time("9999-01-01T00:00:00Z"), 0);
	cr_assert_eq(http_parse_time("soon"), 0);
}

Test(http_pace, the_window_opens_fast_and_one_burst_of_refusals_cuts_it_once)
{
	struct pace pace;

	pace_init(&pace, 256);
	for (int i = 0; i < 1000; i++)
		pace_succeeded(&pace);
	cr_assert_eq(pace.window, 256);
	cr_assert_eq(pace_next_start(&pace, 250, false), UINT64_MAX);
	cr_assert_eq(pace_next_start(&pace, 250, true), 0);
	for (unsigned running = 255; running; running--)
		pace_overloaded(&pace, running, 1, 2);
	cr_assert_eq(pace.window, 170);
}

Test(http_pace, a_failing_server_gets_probes_with_back_off)
{
	struct pace pace;
	uint64_t now = SECOND;
	unsigned probes = 0;

	pace_init(&pace, 256);
	while (!pace_in_doubt(&pace))
		pace_failed(&pace);
	for (; now < 61 * SECOND; probes++) {
		pace_started(&pace, now);
		now = pace_next_start(&pace, 0, true);
	}
	cr_assert(probes >= 12 && probes <= 32, "%u", probes);
	pace_succeeded(&pace);
	cr_assert_eq(pace_next_start(&pace, 0, false), 0);
}
