#include "scan/unpack.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <xxhash.h>

#include "archive/remote.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/thread.h"
#include "base/units.h"
#include "scan/labels.h"
#include "scan/shard.h"

#define READ_AHEAD (64 * MIB) /* for all scans together */

struct unpack {
	const struct snapshot_request *request;
	struct tree *tree;
	struct held_file *files; /* sorted */
	size_t file_count;
	struct shard *shards;
	size_t count;
	struct remote_config remote;
	atomic_size_t next; /* shard to scan */
	atomic_bool failed; /* whoever sets it writes the next two */
	int status;
	struct error *error;
};

/* macOS leaves "._NAME" beside what it copies to other file systems. */
static bool is_archive(const char *name)
{
	return strncmp(name, "._", 2) != 0 && archive_format_of(name);
}

static bool is_companion(const char *name)
{
	for (size_t i = 0; archive_formats[i]; i++)
		if (archive_formats[i]->hides && archive_formats[i]->hides(name))
			return true;
	return strncmp(name, "._", 2) == 0 && archive_format_of(name);
}

bool unpack_holds(const char *name)
{
	return is_archive(name) || is_companion(name);
}

static int compare_paths(const void *first, const void *second)
{
	const struct held_file *a = first, *b = second;
	char a_path[INDEX_PATH_SIZE], b_path[INDEX_PATH_SIZE];

	if (a->folder == b->folder)
		return strcmp(a->name, b->name);
	tree_path(a->folder, NULL, 0, a_path);
	tree_path(b->folder, NULL, 0, b_path);
	return strcmp(a_path, b_path);
}

static int compare_arrivals(const void *first, const void *second)
{
	const struct held_file *a = first, *b = second;
	int order = compare_paths(a, b);

	return order ? order : (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

static void sort_files(struct unpack *u, struct buffer *held)
{
	size_t count = held->size / sizeof(*u->files);

	u->files = (struct held_file *)held->data;
	qsort(u->files, count, sizeof(*u->files), compare_arrivals);
	for (size_t i = 0; i < count; i++) {
		if (i + 1 < count && compare_paths(&u->files[i], &u->files[i + 1]) == 0)
			free(u->files[i].name);
		else
			u->files[u->file_count++] = u->files[i];
	}
	buffer_cut(held, u->file_count * sizeof(*u->files));
}

static char *source_path_of(const struct held_file *file)
{
	char path[INDEX_PATH_SIZE] = "";

	if (!(file->node.flags & INDEX_SOURCE))
		tree_path(file->folder, file->name, file->node.name_length, path);
	return mem_string(path);
}

static void add_shard(struct unpack *u, const struct held_file *file)
{
	struct shard *shard = &u->shards[u->count++];

	shard->file = file;
	shard->format = archive_format_of(file->name);
	shard->path = source_path_of(file);
	shard->members = (struct members){
	    .scan = {.mtime = file->node.mtime, .options = &u->request->options->archive},
	    .spool = u->tree->spool,
	    .cache = u->request->cache,
	    .key = index_key_of_file(shard->path, strlen(shard->path), file->node.size, file->node.version),
	};
}

/* `--include 'train-*.tar'` chooses among archives, and `--include '*.jpg'` among their members. */
static bool includes_choose_archives(const struct snapshot_options *options)
{
	for (size_t i = 0; i < options->include.size / sizeof(char *); i++)
		if (archive_format_of(((const char **)options->include.data)[i]))
			return true;
	return false;
}

/* Without --unpack, only the root's files are held. */
static bool source_is_archive(const struct unpack *u)
{
	size_t archives = 0;

	if (u->files[0].node.flags & INDEX_SOURCE)
		return true;
	for (const struct held_file *file = u->files; file < u->files + u->file_count; file++) {
		const struct archive_format *format =
		    is_companion(file->name) ? NULL : archive_format_of(file->name);

		if (format && (!format->folder_file || strcmp(format->folder_file, file->name) != 0))
			return false;
		archives += format != NULL;
	}
	return archives == 1 && u->tree->file_count == 0 && u->tree->folder_count == 1;
}

static void add_group(struct unpack *u, const struct held_file *files, size_t count)
{
	bool needs_include = includes_choose_archives(u->request->options);
	bool unpacks = u->request->options->unpack || source_is_archive(u);
	size_t first = u->count;
	uint64_t group = 0;

	for (const struct held_file *file = files; unpacks && file < files + count; file++)
		if (is_archive(file->name) && !is_companion(file->name) &&
		    (file->verdict == FILTER_KEEP || !needs_include))
			add_shard(u, file);
	for (const struct held_file *file = files; first == u->count && file < files + count; file++)
		if (file->verdict == FILTER_KEEP)
			tree_add_file(u->tree, file->folder, file->name, file->node);
	for (size_t i = first; i < u->count; i++)
		group = XXH3_64bits_withSeed(&u->shards[i].members.key, sizeof(struct index_key), group);
	for (size_t i = first; i < u->count; i++)
		u->shards[i].group = group | 1;
}

static void choose_shards(struct unpack *u)
{
	u->shards = mem_zero(u->file_count, sizeof(*u->shards));
	for (size_t start = 0, end; start < u->file_count; start = end) {
		for (end = start; end < u->file_count && u->files[end].folder == u->files[start].folder;)
			end++;
		add_group(u, u->files + start, end - start);
	}
}

static struct tree_location location_of(const struct unpack *u, const struct shard *shard)
{
	const struct held_file *file = shard->file;

	return tree_location(u->tree, file->folder, file->name, shard->path[0] ? file->node.name_length : 0);
}

/* What a name like train-00003-of-00137.parquet promises. */
struct series {
	size_t stem;    /* the length of "train-" */
	uint64_t total; /* 0 for any other kind of name */
};

static struct series series_of(const char *name)
{
	for (const char *of = name; (of = strstr(of, "-of-")); of++) {
		const char *number = of, *total = of + strlen("-of-");

		while (number > name && isdigit((unsigned char)number[-1]))
			number--;
		/* Equal widths tell it from top10-of-2019.zip. */
		if (number < of && (size_t)(of - number) == strspn(total, "0123456789"))
			return (struct series){(size_t)(number - name), strtoull(total, NULL, 10)};
	}
	return (struct series){0};
}

static bool is_in_series(const struct held_file *file, const struct held_file *known, struct series series)
{
	return file->folder == known->folder && strncmp(file->name, known->name, series.stem) == 0 &&
	       series_of(file->name).stem == series.stem && series_of(file->name).total == series.total;
}

/* The shortest ending that is enough to make an archive's name, such as ".tar.gz". */
static const char *extension_of(const char *name)
{
	const char *ending = name + strlen(name);

	while (ending > name && !(*ending == '.' && archive_format_of(ending)))
		ending--;
	return ending;
}

/* Of those at the source, whether or not --include chose them. */
static uint64_t count_series(const struct unpack *u, const struct held_file *known, struct series series)
{
	uint64_t found = 0;

	for (const struct held_file *file = u->files; file < u->files + u->file_count; file++)
		found += is_in_series(file, known, series) && !is_companion(file->name);
	return found;
}

/* Whoever chooses among the archives with a glob may want a part, or only a split, and so is just warned. */
static int check_complete(const struct unpack *u, const struct shard *shard, struct series series)
{
	uint64_t found = count_series(u, shard->file, series);
	struct error lack;

	if (found >= series.total)
		return 0;
	error_set(&lack, 0, "%s: its series has only %s of its %s shards", location_of(u, shard).text,
	          units_count(found).text, units_count(series.total).text);
	if (!shard->file->folder->archive_left_out && !includes_choose_archives(u->request->options))
		return error_set(u->error, -ENOENT,
		                 "%s; copy the rest, or take just those with --include '*%s'", lack.text,
		                 extension_of(shard->file->name));
	log_line("%s", lack.text);
	return 0;
}

/* Hugging Face keeps train-* and test-* in one folder, and merged they would be trained on together. */
static void warn_of_merging(const struct unpack *u, const struct shard *shard, struct series series,
                            const struct held_file *other)
{
	const char *name = shard->file->name;

	log_line(
	    "%s: its series is merged with that of %s; if they are different splits, choose one, as with "
	    "--include '%.*s*%s'",
	    location_of(u, shard).text, other->name, (int)series.stem, name, extension_of(name));
}

static int check_series(const struct unpack *u)
{
	const struct held_file *last = NULL; /* the first of the latest series */
	const struct tree_folder *warned = NULL;
	int status = 0;

	if (u->files[0].node.flags & INDEX_SOURCE)
		return 0;
	for (const struct shard *shard = u->shards; status == 0 && shard < u->shards + u->count; shard++) {
		const struct held_file *file = shard->file;
		struct series series = series_of(file->name);

		if (series.total == 0 || (last && is_in_series(last, file, series)))
			continue;
		status = check_complete(u, shard, series);
		if (status == 0 && last && last->folder == file->folder && warned != file->folder) {
			warn_of_merging(u, shard, series, last);
			warned = file->folder;
		}
		last = file;
	}
	return status;
}

static int scan_shard(struct unpack *u, struct shard *shard, struct error *error)
{
	struct members *members = &shard->members;

	if (shard->file->node.kind != INDEX_FILE)
		return error_set(error, -ENOENT, "it is a dangling link, or no regular file");
	members->scan.error = error;
	members->scan.reader = remote_open(&u->remote, shard->path, &shard->file->node);
	int status = members_scan(members, shard->format);
	reader_close(members->scan.reader);
	return status;
}

/* Of what is listed, but a loader would pass over without a word. */
static void warn_of_members(const struct unpack *u, const struct shard *shard, bool among_images)
{
	const struct members *members = &shard->members;

	if (members->dangling)
		log_line("%s: devices, and links that lead to nothing in the archive, can't be opened (%s)",
		         location_of(u, shard).text, units_count(members->dangling).text);
	if (among_images && members->other_rows)
		log_line("%s: ImageFolder will skip %s of its %s rows, which have no label or no image type "
		         "that it knows",
		         location_of(u, shard).text, units_count(members->other_rows).text,
		         units_count(members->images + members->other_rows).text);
}

static void warn_of_group(const struct unpack *u, const struct shard *shards, size_t count)
{
	const struct shard *warns = NULL;
	bool has_images = false;

	for (size_t i = 0; i < count; i++) {
		has_images = has_images || shards[i].members.images;
		if (!warns && shards[i].members.warning)
			warns = &shards[i];
	}
	if (warns)
		log_line("%s: %s", location_of(u, warns).text, warns->members.warning);
	for (size_t i = 0; i < count; i++)
		warn_of_members(u, &shards[i], has_images);
}

static void *scan_shards(void *argument)
{
	struct unpack *u = argument;
	struct error error;

	for (size_t i; !u->failed && (i = u->next++) < u->count;) {
		int status = u->shards[i].reused ? 0 : scan_shard(u, &u->shards[i], &error);

		if (status < 0 && !atomic_exchange(&u->failed, true))
			u->status = error_set(u->error, status, "%s: %s", location_of(u, &u->shards[i]).text,
			                      error.text);
	}
	return NULL;
}

static int scan_all(struct unpack *u, struct unpack_progress *progress)
{
	const struct snapshot_request *request = u->request;
	uint64_t count = 0, bytes = 0;

	for (const struct shard *shard = u->shards; shard < u->shards + u->count; shard++) {
		count += !shard->reused;
		bytes += shard->reused ? 0 : shard->file->node.size;
	}
	unsigned threads = (unsigned)clamp_u64(count, 1, THREAD_TEAM_MAX);
	progress->total = bytes;
	u->remote = (struct remote_config){.loop = request->loop,
	                                   .source = request->source,
	                                   .cache = request->cache,
	                                   .timeout = request->timeout,
	                                   .read_ahead = READ_AHEAD / threads,
	                                   .cancelled = &u->failed,
	                                   .progress = &progress->done};
	thread_team(threads, scan_shards, u);
	return u->status;
}

static int merge_all(struct unpack *u)
{
	for (size_t start = 0, end; start < u->count; start = end) {
		const struct shard *failed = NULL;

		for (end = start;
		     end < u->count && u->shards[end].file->folder == u->shards[start].file->folder;)
			end++;
		warn_of_group(u, u->shards + start, end - start);
		int status = merge_group(u->tree, u->shards + start, end - start, &failed, u->error);
		if (status < 0 && failed->path[0])
			return error_set(u->error, status, "%s (in %s)", u->error->text, failed->file->name);
		if (status < 0)
			return status;
	}
	return 0;
}

int unpack_archives(const struct snapshot_request *request, struct tree *tree, struct buffer *held,
                    struct unpack_progress *progress, struct error *error)
{
	struct unpack u = {.request = request, .tree = tree, .error = error};

	if (held->size == 0)
		return 0;
	sort_files(&u, held);
	choose_shards(&u);
	int status = check_series(&u);
	if (status == 0 && request->saved)
		reuse_shards(request->saved, u.shards, u.count);
	if (status == 0)
		status = scan_all(&u, progress);
	if (status == 0)
		status = merge_all(&u);
	if (status == 0)
		labels_warn(tree);
	for (struct shard *shard = u.shards; shard < u.shards + u.count; shard++) {
		members_free(&shard->members);
		buffer_free(&shard->saved_units);
		free(shard->path);
	}
	free(u.shards);
	return status;
}
