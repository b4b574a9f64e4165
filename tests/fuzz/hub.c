/* An hf:// address, a page of the Hub's listing, and the header that names the next. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "source/hub/address.h"
#include "source/hub/pages.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_entry(struct source_list *list UNUSED, const struct source_entry *entry)
{
	assert(!strchr(entry->name, '/') && entry->size <= INT64_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer text = {0};
	struct hub_address address;
	struct hub_pages pages = {0};

	buffer_add(&text, data, size);
	hub_address_parse(text.data, &address, NULL);
	hub_address_free(&address);
	free(hub_pages_next(text.data));
	if (hub_pages_add(&pages, size % 2 ? "data" : "", &text) >= 0)
		hub_pages_report(&pages, "data", 0, &(struct source_list){.entry = check_entry});
	hub_pages_free(&pages);
	return 0;
}
