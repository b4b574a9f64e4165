/* Packing a folder into shards, which a mount with --unpack shows as the same tree. */
#pragma once

#include "pack/writer.h"

struct pack_request {
	const char *folder, *output;
	const struct shard_writer *writer;
	uint64_t shard_size; /* 0: OUTPUT is one archive, not a folder of them */
	bool verify;
};

struct pack_totals {
	uint64_t files, bytes, shards;
};

/* Blocks, and shows progress if stderr is a terminal. On failure OUTPUT is as it was. */
int pack(const struct pack_request *request, struct pack_totals *totals, struct error *error);
