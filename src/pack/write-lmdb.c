/* LMDB in one file, with paths as keys and raw values. liblmdb writes it; the side index follows the last
 * page, stamped with the last transaction's number, which any later change raises. */
#include "pack/writer.h"

#ifdef HAVE_LMDB

#include <errno.h>
#include <lmdb.h>
#include <string.h>

#define BATCH (4 * MIB)   /* liblmdb holds a transaction's pages in memory */
#define NODE_OVERHEAD 32  /* a record's and a page's headers, rounded up */
#define SPARE_PAGES 8     /* allowed for the meta pages, the branches and the free list */
#define WORST_EXPANSION 4 /* from bytes to pages */

struct lmdb_shard {
	struct shard shard;
	MDB_env *env;
	MDB_txn *txn; /* NULL between batches */
	MDB_dbi dbi;
	uint64_t page_size, batched;
};

static int report(const struct shard *shard, int result, struct error *error)
{
	if (result == 0)
		return 0;
	return error_set(error, result > 0 ? -result : -EIO, "can't write %s: %s", shard->path,
	                 mdb_strerror(result));
}

static MDB_envinfo describe(const struct lmdb_shard *l)
{
	MDB_envinfo info = {0};

	mdb_env_info(l->env, &info);
	return info;
}

static uint64_t committed_size(const struct lmdb_shard *l)
{
	return (describe(l).me_last_pgno + 1) * l->page_size;
}

static int lmdb_begin(struct shard *shard, struct error *error)
{
	struct lmdb_shard *l = container_of(shard, struct lmdb_shard, shard);
	MDB_stat figures = {0};
	int result = mdb_env_create(&l->env);

	if (result == 0)
		result = mdb_env_open(l->env, shard->path, MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOSYNC, 0666);
	if (result == 0)
		result = mdb_env_stat(l->env, &figures);
	l->page_size = figures.ms_psize;
	shard->held_back = SPARE_PAGES * l->page_size;
	return report(shard, result, error);
}

/* The map grows with the file: readers map as much as the writer did, so a vast one would hurt them. */
static int begin_batch(struct lmdb_shard *l, uint64_t first_cost)
{
	uint64_t needed = committed_size(l) + first_cost + WORST_EXPANSION * BATCH;
	int result = mdb_env_set_mapsize(l->env, divide_up(needed, MIB) * MIB);

	if (result == 0)
		result = mdb_txn_begin(l->env, NULL, 0, &l->txn);
	if (result == 0)
		result = mdb_dbi_open(l->txn, NULL, 0, &l->dbi);
	l->batched = 0;
	return result;
}

static int commit_batch(struct lmdb_shard *l)
{
	int result = l->txn ? mdb_txn_commit(l->txn) : 0;

	l->txn = NULL;
	l->shard.held_back = committed_size(l) + SPARE_PAGES * l->page_size;
	sink_hasten(&l->shard.sink, committed_size(l));
	return result;
}

/* A value that doesn't fit in half a leaf gets whole pages. The side index, made last, is counted here too.
 */
static uint64_t space_for(const struct lmdb_shard *l, const struct walk_file *file)
{
	uint64_t name = file->path_length + NODE_OVERHEAD;

	if (name + file->size <= l->page_size / 2)
		return name + l->page_size / (l->page_size / (name + file->size));
	return 2 * name + divide_up(file->size + NODE_OVERHEAD, l->page_size) * l->page_size;
}

static int read_value(const struct walk_file *file, char *value, struct error *error)
{
	/* The value has no room for the byte more that walk_read asks for, so its last goes by way of `end`.
	 */
	size_t max = file->size ? file->size - 1 : 0;
	char end[2];
	int status = max ? walk_read(file, value, max, false, error) : 0;

	if (status == 0)
		status = walk_read(file, end, file->size - max, true, error);
	if (status == 0 && file->size)
		value[max] = end[0];
	return status;
}

static int lmdb_add_file(struct shard *shard, const struct walk_file *file, UNUSED struct shard_label label,
                         struct error *error)
{
	struct lmdb_shard *l = container_of(shard, struct lmdb_shard, shard);
	MDB_val key = {file->path_length, (void *)file->path};
	MDB_val value = {file->size, NULL};
	uint64_t cost = file->size + file->path_length + NODE_OVERHEAD;
	int longest = mdb_env_get_maxkeysize(l->env);
	int result = 0;

	if (file->path_length > (size_t)longest)
		return error_set(error, -ENAMETOOLONG,
		                 "an LMDB key holds at most %d bytes; use another format for %s/%s", longest,
		                 file->root, file->path);
	if (l->txn && l->batched + cost > BATCH)
		result = commit_batch(l);
	if (result == 0 && !l->txn)
		result = begin_batch(l, cost);
	if (result == 0)
		result = mdb_put(l->txn, l->dbi, &key, &value, MDB_APPEND | MDB_RESERVE);
	if (result != 0)
		return report(shard, result, error);
	l->batched += cost;
	shard->held_back += space_for(l, file);
	return read_value(file, value.mv_data, error);
}

/* liblmdb gives addresses, not offsets. But a key lies in an aligned page that starts with its own number. */
static uintptr_t map_address(const struct lmdb_shard *l, const MDB_val *key)
{
	const char *page = (const char *)key->mv_data - (uintptr_t)key->mv_data % l->page_size;
	size_t number;

	memcpy(&number, page, sizeof(number));
	return (uintptr_t)page - number * l->page_size;
}

static int index_values(struct lmdb_shard *l)
{
	MDB_cursor *cursor = NULL;
	MDB_val key, value;
	int result = mdb_txn_begin(l->env, NULL, MDB_RDONLY, &l->txn);

	if (result == 0)
		result = mdb_cursor_open(l->txn, l->dbi, &cursor);
	while (result == 0 && (result = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) == 0)
		side_index_add_file(&l->shard.index, key.mv_data, key.mv_size,
		                    (uintptr_t)value.mv_data - map_address(l, &key), value.mv_size);
	mdb_cursor_close(cursor);
	return result == MDB_NOTFOUND ? 0 : result;
}

static int lmdb_finish(struct shard *shard, struct error *error)
{
	struct lmdb_shard *l = container_of(shard, struct lmdb_shard, shard);
	int result = commit_batch(l);

	if (result == 0 && shard->files > 0)
		result = index_values(l);
	if (result != 0)
		return report(shard, result, error);
	shard->sink.offset = committed_size(l);
	writer_add_index(shard, 1, describe(l).me_last_txnid);
	return 0;
}

static void lmdb_release(struct shard *shard)
{
	struct lmdb_shard *l = container_of(shard, struct lmdb_shard, shard);

	mdb_txn_abort(l->txn);
	mdb_env_close(l->env);
}

const struct shard_writer lmdb_writer = {
    .name = "lmdb",
    .struct_size = sizeof(struct lmdb_shard),
    .max_file_size = GIB,
    .begin = lmdb_begin,
    .add_file = lmdb_add_file,
    .add_empty_folder = writer_index_folder,
    .finish = lmdb_finish,
    .release = lmdb_release,
};

#else

const struct shard_writer lmdb_writer = {.name = "lmdb", .lacks = "liblmdb"};

#endif
