/* rclone's listings, and the addresses and connection strings that say what it is to read. */
#include <assert.h>
#include <stdlib.h>

#include "source/rclone/entries.h"
#include "source/rclone/remote.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_entry(struct source_list *list UNUSED, const struct source_entry *entry)
{
	assert(entry->name && entry->size <= INT64_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer text = {0};
	struct remote remote;

	buffer_add(&text, data, size);
	rclone_entries_report(&text, &(struct source_list){.entry = check_entry});
	if (remote_claims(text.data)) {
		setenv("AZURE_STORAGE_CONNECTION_STRING", text.data, 1);
		remote_parse(&(struct source_options){.address = text.data}, &remote, NULL);
		remote_free(&remote);
	}
	return 0;
}
