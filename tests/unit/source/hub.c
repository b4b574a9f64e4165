/* Nothing here makes a request. */
#include <criterion/criterion.h>
#include <errno.h>

#include "base/mem.h"
#include "source/hub/address.h"
#include "source/hub/pages.h"

Test(hub, addresses_divide_as_in_huggingface_hub)
{
	static const char *const cases[][3] = {
	    {"hf://datasets/a/b.c", "main", ""},
	    {"HF://datasets/a/b.c/data/x@y//", "main", "data/x@y"},
	    {"hf://datasets/a/b.c@v1/data", "v1", "data"},
	    {"hf://datasets/a/b.c@my%2Fbranch/data", "my/branch", "data"},
	    {"hf://datasets/a/b.c@refs/convert/parquet/default/train", "refs/convert/parquet",
	     "default/train"},
	    {"hf://datasets/a/b.c@refs/pr/7", "refs/pr/7", ""},
	};
	struct hub_address address;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		cr_assert_eq(hub_address_parse(cases[i][0], &address, NULL), 0, "%s", cases[i][0]);
		cr_assert_str_eq(address.repository, "a/b.c");
		cr_assert_str_eq(address.revision, cases[i][1]);
		cr_assert_str_eq(address.path, cases[i][2]);
		hub_address_free(&address);
	}
}

Test(hub, what_names_no_dataset_is_refused)
{
	static const char *const texts[] = {"hf://a/model", "hf://datasets/a", "hf://datasets/a/",
	                                    "hf://datasets/a/b@", "hf://datasets/a/b?x"};
	struct hub_address address;

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		cr_assert_eq(hub_address_parse(texts[i], &address, NULL), -EINVAL, "%s", texts[i]);
		hub_address_free(&address);
	}
}

static int add(struct hub_pages *pages, const char *page)
{
	return hub_pages_add(pages, "top", &(struct buffer){.data = (char *)page, .size = strlen(page)});
}

#define FILE_AT(path) "[{\"type\":\"file\",\"size\":1,\"oid\":\"x\",\"path\":\"" path "\"}]"

Test(hub, a_file_brings_its_folders_and_stays_under_the_one_listed)
{
	struct hub_pages pages = {0};

	cr_assert_eq(add(&pages, FILE_AT("top/a/b/c")), 1);
	cr_assert(hub_pages_hold(&pages, "top/a") && hub_pages_hold(&pages, "top/a/b"));
	cr_assert_not(hub_pages_hold(&pages, ""));
	cr_assert_eq(add(&pages, FILE_AT("top/a/b/c")), 0);
	cr_assert_eq(add(&pages, FILE_AT("topmost/c")), -EPROTO);
	cr_assert_eq(add(&pages, "{\"error\":\"no list\"}"), -EPROTO);
	hub_pages_free(&pages);
}

Test(hub, only_the_next_page_is_followed)
{
	AUTO_FREE char *next = hub_pages_next("<http://h/1>; rel=\"prev\", <http://h/3?a=b,c>; rel=\"next\"");

	cr_assert_str_eq(next, "http://h/3?a=b,c");
	cr_assert_null(hub_pages_next("<http://h/1>; rel=\"prev\""));
}
