/* Keeps a cache folder within its limit, across datasets and processes.
 *
 * Each dataset's usage file is never less than what its files take: a mount adds a lease to it before
 * writing, and spends the lease without further I/O. A crash leaves the count too high, until the next
 * survey. Any thread may call.
 */
#pragma once

#include "cache/cache.h"

struct ledger;

struct ledger_record {
	uint64_t bytes;
	int64_t last_used; /* seconds since 1970 */
};

/* A missing or damaged usage file gives -errno and a zeroed record. */
int ledger_read(int dataset, struct ledger_record *record);
int ledger_write(int dataset, const struct ledger_record *record);

/* The descriptors stay the caller's; `lock` is its hold on the dataset. A `limit` of 0 means the default. */
struct ledger *ledger_new(int root, const char *name, int dataset, int lock, uint64_t limit);
void ledger_free(struct ledger *ledger);

/* Never waits for another thread or process. */
struct cache_usage ledger_usage(struct ledger *ledger);
/* 0, or -ENOSPC, or the reason why the usage file can't be written. Evicts from idle datasets if it must. */
int ledger_reserve(struct ledger *ledger, uint64_t bytes);
void ledger_release(struct ledger *ledger, uint64_t bytes);
void ledger_trim(struct ledger *ledger);

/* A recount runs beside reserving: what is reserved meanwhile is added to `bytes`. */
void ledger_begin_recount(struct ledger *ledger);
void ledger_end_recount(struct ledger *ledger, uint64_t bytes);

/* What a dataset takes beside its objects: its folders, saved indexes and small files. */
uint64_t ledger_overhead(int dataset);
/* Removes `bytes` or more of a dataset that the caller has locked exclusively, its saved indexes last, and
 * corrects its usage file. Returns how many objects went. */
uint64_t ledger_evict(int dataset, uint64_t bytes);
