#include "changes/reconcile.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"
#include "changes/folder.h"
#include "changes/place.h"
#include "changes/survey.h"
#include "overlay/sharing.h"

#define GONE "gone" /* the version of what the source no longer has */
#define MAX_NAMED_SIZE 300

struct findings {
	const struct reconcile *how;
	size_t root_length;
	struct buffer wishes;
	struct buffer conflicts, named; /* each on a line; the first few, for a sentence */
	uint64_t count;
	char *last, *in_use;
};

/* One folder of the walk. */
struct level {
	struct findings *findings;
	const char *real;
	uint32_t origin;
	const char *removed; /* the path of the removed folder that this is, or is in; or NULL */
};

static const struct index *index_of(const struct level *level)
{
	return level->findings->how->overlay.index;
}

static uint32_t child_of(const struct index *index, uint32_t folder, const char *name, size_t length)
{
	return folder == INDEX_NONE ? INDEX_NONE : index_child(index, folder, name, length);
}

static uint32_t as_folder(const struct index *index, uint32_t node)
{
	return node != INDEX_NONE && index->nodes[node].kind == INDEX_FOLDER ? node : INDEX_NONE;
}

static uint32_t origin_of(const struct index *index, const struct place *folder, uint32_t covered)
{
	return as_folder(index, folder->moved    ? index_find(index, INDEX_ROOT, folder->moved)
	                        : folder->marker ? INDEX_NONE
	                                         : covered);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than a path can be long */
static int descend(struct findings *findings, const char *real, uint32_t origin,
                   int (*visit)(void *level, struct place *place))
{
	AUTO_FREE char *markers = mem_printf("%s/" CHANGES_HIDDEN, real);

	return place_each(real, markers, visit, &(struct level){findings, real, origin, NULL});
}

static bool is_closed(const struct changes_state *state, const char *path, bool alone)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	int status = state->local ? changes_try_lease(fd, F_WRLCK) : -ENOTSUP;

	return status == 0 || (status != -EAGAIN && alone);
}

/* For what seems unwritten: 0 if it is gone, -EBUSY if it may be open, or -EEXIST if it is a change. */
static int retire(struct changes_state *state, const struct place *place, bool alone)
{
	char marker[OVERLAY_MARKER_SIZE] = "";
	struct stat now;

	if (!is_closed(state, place->real, alone))
		return -EBUSY;
	if (!place_is_unwritten(place, true))
		return -EEXIST;
	OVERLAY_GUARD(state, F_WRLCK);
	if (!is_closed(state, place->real, alone) || lstat(place->real, &now) < 0 ||
	    now.st_ino != place->info.st_ino || now.st_ctim.tv_sec != place->info.st_ctim.tv_sec ||
	    now.st_ctim.tv_nsec != place->info.st_ctim.tv_nsec ||
	    readlink(place->hidden, marker, sizeof(marker) - 1) < 0 || strcmp(marker, place->marker) != 0)
		return -EBUSY;
	/* In this order, the file is never hidden with nothing in its place. */
	return unlink(place->hidden) == 0 && unlink(place->real) == 0 ? 0 : -EBUSY;
}

bool changes_retire(struct changes_state *state, const char *relative)
{
	const char *name = strrchr(relative, '/') + 1;
	AUTO_FREE char *folder =
	    mem_printf("%s/" CHANGES_FILES "%.*s", state->folder, (int)(name - 1 - relative), relative);
	AUTO_FREE char *markers = mem_printf("%s/" CHANGES_HIDDEN, folder);
	struct place place;

	place_read(&place, folder, markers, name);
	bool waits = place_is_unwritten(&place, false) && retire(state, &place, false) == -EBUSY;
	place_free(&place);
	return waits;
}

static bool is_wished(const struct buffer *wishes, const char *path)
{
	for (const char *wish = wishes->data; wish < wishes->data + wishes->size; wish += strlen(wish) + 1) {
		size_t length = strlen(wish);

		if (!length || (strncmp(path, wish, length) == 0 && (!path[length] || path[length] == '/')))
			return true;
	}
	return false;
}

/* True if the user has chosen their own version; otherwise notes the conflict. */
static bool is_kept(const struct level *level, const struct place *place)
{
	struct findings *findings = level->findings;
	const char *path = level->removed ? level->removed : place->real + findings->root_length;

	if (findings->wishes.size && is_wished(&findings->wishes, path))
		return true;
	if (findings->last && strcmp(findings->last, path) == 0)
		return false;
	free(findings->last);
	findings->last = mem_string(path);
	buffer_printf(&findings->conflicts, "%s\n", path);
	if (findings->named.size < MAX_NAMED_SIZE)
		buffer_printf(&findings->named, "%s%.200s", findings->count ? ", " : "", path);
	findings->count++;
	return false;
}

static bool is_bare_holder(const struct place *place)
{
	AUTO_FREE char *markers = place->holder ? mem_printf("%s/" CHANGES_HIDDEN, place->real) : NULL;

	return markers && !place_count(place->real) && !place_count(markers);
}

static bool is_version(const char *marker, const char *version)
{
	return strcspn(marker, ";") == strlen(version) && memcmp(marker, version, strlen(version)) == 0;
}

/* That has the time that the source gave, even a made-up one. */
static bool is_first_format_version(const struct index *index, uint32_t node, const char *marker)
{
	const struct index_node *file = node == INDEX_NONE ? NULL : &index->nodes[node];
	AUTO_FREE char *version =
	    file ? mem_printf("%" PRIu64 ",%" PRId64 ",%" PRIx64, file->size, file->mtime, file->version)
	         : NULL;

	if (!version || !file->container || file->codec != INDEX_RAW)
		return version && is_version(marker, version);
	/* It ends with a member's CRC or with 0, and indexes differ in which members have one. */
	size_t length = (size_t)(strrchr(version, ',') + 1 - version);
	return is_version(marker, version) ||
	       (strncmp(marker, version, length) == 0 && (!file->version || marker[length] == '0'));
}

/* Whether the source has something else there than what was changed. Sets `version` to what it has. */
static bool is_outdated(const struct level *level, const struct place *place, uint32_t covered,
                        char version[OVERLAY_VERSION_SIZE])
{
	if (covered == INDEX_NONE) {
		stpcpy(version, GONE);
		if (!place->marker || !place->own || place->folder || level->findings->how->partial ||
		    strncmp(place->marker, "folder", 6) == 0)
			return false;
	} else {
		overlay_version(index_of(level), covered, version);
	}
	if (!place->marker)
		return !place->folder ||
		       (as_folder(index_of(level), covered) == INDEX_NONE && !is_bare_holder(place));
	return !is_version(place->marker, version) &&
	       !is_first_format_version(index_of(level), covered, place->marker);
}

static int keep_version(const struct level *level, const struct place *place, const char *version)
{
	AUTO_FREE char *text =
	    mem_printf("%s%s", version,
	               place->marker && !strstr(place->marker, CHANGES_UNCOPIED) ? "" : CHANGES_UNCOPIED);

	if (place->remembers)
		file_remove_tree(AT_FDCWD, place->hidden);
	return overlay_set_link(level->findings->how->overlay.state, place->hidden,
	                        strcmp(version, "folder") == 0 ? version : text);
}

/* Format 1 has no record of what a file was made beside, so there the times decide. */
static int check_beside(const struct level *level, const struct place *place)
{
	const struct index *index = index_of(level);
	AUTO_FREE char *path = mem_printf("%s/" CHANGES_BESIDE "/%s", level->real, place->name);
	AUTO_FREE char *noted = place_link("", path + 1);
	uint32_t base = noted ? child_of(index, level->origin, place->name,
	                                 min_u64(strtoul(noted, NULL, 10), strlen(place->name)))
	                      : overlay_base(index, level->origin, place->name);
	char now[OVERLAY_MARKER_SIZE] = "";

	if (base != INDEX_NONE)
		overlay_base_version(index, base, now);
	if (strcmp(noted ? noted : "", now) == 0 || (!*now && level->findings->how->partial))
		return 0;
	bool outdated = noted || index->nodes[base].mtime / 1000000000 > place->info.st_ctim.tv_sec;
	if (outdated && place->info.st_size && !is_kept(level, place))
		return 0;
	return *now               ? overlay_set_link(level->findings->how->overlay.state, path, now)
	       : unlink(path) < 0 ? -errno
	                          : 0;
}

/* Reads it again, and tells whether it was different. A copy and its marker come and go one after the other,
 * and only the guard's holder never sees one alone. */
static bool was_in_passing(const struct level *level, struct place *place)
{
	AUTO_FREE char *markers = mem_string(place->hidden);
	struct place before = *place;

	*strrchr(markers, '/') = '\0';
	OVERLAY_GUARD(level->findings->how->overlay.state, F_WRLCK);
	place_read(place, level->real, markers, before.name);
	bool differs = place->own != before.own ||
	               strcmp(place->marker ? place->marker : "", before.marker ? before.marker : "") != 0;
	place_free(&before);
	return differs;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int check(void *context, struct place *place)
{
	const struct level *level = context;
	struct findings *findings = level->findings;
	const struct index *index = index_of(level);
	uint32_t covered = child_of(index, level->origin, place->name, strlen(place->name));
	char version[OVERLAY_VERSION_SIZE];
	bool outdated = is_outdated(level, place, covered, version);
	int status = place_is_unwritten(place, false)
	                 ? retire(findings->how->overlay.state, place, findings->how->alone)
	                 : -EEXIST;

	if (status < 0 && outdated && was_in_passing(level, place))
		return place->own || place->marker ? check(context, place) : 0;
	if (status == -EBUSY && outdated && !findings->in_use)
		findings->in_use = mem_string(place->real + findings->root_length);
	if (status != -EEXIST)
		return 0;
	status = outdated && is_kept(level, place) ? keep_version(level, place, version) : 0;
	if (status == 0 && place->remembers && !outdated) {
		const char *removed = level->removed ? level->removed : place->real + findings->root_length;

		status =
		    place_each(NULL, place->hidden, check, &(struct level){findings, NULL, covered, removed});
	}
	if (status < 0 || !place->own)
		return status;
	if (!place->folder)
		return check_beside(level, place);
	uint32_t origin = origin_of(index, place, covered);
	if (place->moved && origin == INDEX_NONE && !findings->how->partial && is_kept(level, place)) {
		AUTO_FREE char *link = mem_printf("%s/" CHANGES_ORIGIN, place->real),
		               *keep = mem_printf("%s/" CHANGES_KEEP, place->real);

		rename(link, keep);
	}
	return descend(findings, place->real, origin, check);
}

/* Whether the source's folder has anything that it hadn't when it was removed. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool has_news(const struct index *index, uint32_t folder, const char *markers)
{
	struct stat info;

	for (uint64_t i = 0; folder != INDEX_NONE && i < index->nodes[folder].size; i++) {
		uint32_t node = index_children(index, folder)[i];
		AUTO_FREE char *marker =
		    mem_printf("%s/%.*s", markers, index->nodes[node].name_length, index_name(index, node));

		if (lstat(marker, &info) < 0 ||
		    (S_ISDIR(info.st_mode) && has_news(index, as_folder(index, node), marker)))
			return true;
	}
	return false;
}

/* Leaves the folder's times as they are. */
static void keep_folder(const char *path)
{
	AUTO_FREE char *link = mem_printf("%s/" CHANGES_KEEP, path);
	struct stat info;

	if (lstat(path, &info) == 0 && symlink(".", link) == 0)
		utimensat(AT_FDCWD, path, (struct timespec[]){info.st_atim, info.st_mtim}, 0);
}

static int drop_if_stale(void *real, int folder, const struct proc_name *record)
{
	AUTO_FREE char *path = mem_printf("%s/%s", (const char *)real, record->name);
	struct stat unused;

	if (lstat(path, &unused) < 0 && errno == ENOENT)
		unlinkat(folder, record->name, 0);
	return 0;
}

static int tidy(void *context, struct place *place);

/* NOLINTNEXTLINE(misc-no-recursion) */
static int tidy_inside(struct findings *findings, const char *real, uint32_t origin)
{
	AUTO_FREE char *beside = mem_printf("%s/" CHANGES_BESIDE, real);
	int status = descend(findings, real, origin, tidy);

	if (findings->how->alone)
		proc_each_name(AT_FDCWD, beside, drop_if_stale, (void *)real);
	return status;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int tidy(void *context, struct place *place)
{
	const struct level *level = context;
	const struct reconcile *how = level->findings->how;
	const struct index *index = index_of(level);
	uint32_t covered = as_folder(index, child_of(index, level->origin, place->name, strlen(place->name)));
	uint32_t origin = origin_of(index, place, covered);
	AUTO_FREE char *markers = mem_printf("%s/" CHANGES_HIDDEN, place->real);

	if (place->remembers && place->folder && !place->moved && has_news(index, covered, place->hidden)) {
		if (place->own)
			keep_folder(place->real);
		else if (mkdir(place->real, 0755) < 0 || chmod(place->real, 0755) < 0)
			return -errno;
		file_remove_tree(AT_FDCWD, markers);
		return rename(place->hidden, markers) < 0
		           ? -errno
		           : tidy_inside(level->findings, place->real, covered);
	}
	int status = place->own && place->folder ? tidy_inside(level->findings, place->real, origin) : 0;
	if (status < 0 || !place->own || !place->folder)
		return status;
	bool empty = !place_count(place->real), dropped = origin == INDEX_NONE && !how->partial;
	AUTO_FREE char *kept = place_link(place->real, CHANGES_KEEP);
	if (place->holder || empty)
		keep_folder(place->holder ? markers : place->real);
	if (!place->holder || !empty || kept || (!dropped && (place->info.st_mode & ALLPERMS) != 0755))
		return 0;
	/* What was removed from it stays removed, should the source bring it back. */
	bool hides = place_count(markers);
	if (hides && dropped) {
		AUTO_FREE char *outer = mem_printf("%s/" CHANGES_HIDDEN, level->real);

		mkdir(outer, 0755);
		hides = rename(markers, place->hidden) < 0;
	}
	if (!hides && (dropped || how->alone))
		overlay_remove_holder(place->real);
	return 0;
}

/* Of all that a marker may record, whatever the nodes' numbers. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than an index */
static uint64_t fingerprint(const struct index *index, uint32_t node, uint64_t hash)
{
	const struct index_node *record = &index->nodes[node];
	struct stat shown;

	index_stat(index, node, &shown);
	const uint64_t version[] = {record->size, (uint64_t)shown.st_mtim.tv_sec,
	                            (uint64_t)shown.st_mtim.tv_nsec, record->version};
	hash = XXH3_64bits_withSeed(index_name(index, node), record->name_length, hash + record->kind);
	if (record->kind != INDEX_FOLDER)
		return XXH3_64bits_withSeed(version, sizeof(version), hash);
	for (uint64_t i = 0; i < record->size; i++)
		hash = fingerprint(index, index_children(index, node)[i], hash);
	return hash * 3 + record->size;
}

void changes_doubt(const char *folder)
{
	AUTO_FREE char *path = mem_printf("%s/" CHANGES_CHECKED, folder);

	unlink(path);
}

static int refuse(const struct findings *findings, int folder, struct error *error)
{
	const struct changes_state *state = findings->how->overlay.state;
	AUTO_FREE char *which = changes_operands(state);

	if (!findings->count)
		return error_set(
		    error, -ESTALE,
		    "the source has changed %.300s, which a running job has open for writing; try again "
		    "when that has closed it",
		    findings->in_use);
	AUTO_CLOSE int list =
	    openat(folder, CHANGES_CONFLICTS, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	file_write(list, findings->conflicts.data, findings->conflicts.size);
	bool all = findings->named.size == findings->conflicts.size + findings->count - 2;
	AUTO_FREE char *more =
	    all ? mem_string("") : mem_printf(" (all are in %s/" CHANGES_CONFLICTS ")", state->folder);
	return error_set(
	    error, -ESTALE,
	    "the source has changed under %s of your earlier changes: %s%s. To let your version win, "
	    "run: mdsfs changes keep %s [PATH...]. To take the source's: mdsfs changes discard %s PATH...",
	    units_count(findings->count).text, findings->named.data, more, which, which);
}

static int look_at_all(const struct reconcile *how, int folder, struct error *error)
{
	const char *home = how->overlay.state->folder;
	AUTO_FREE char *root = mem_printf("%s/" CHANGES_FILES, home),
	               *markers = mem_printf("%s/" CHANGES_HIDDEN, root);
	AUTO_FREE char *kept = place_link(root, CHANGES_KEEP);
	AUTO_CLOSE int wishes = how->ending ? -1 : openat(folder, CHANGES_WISHES, O_RDONLY | O_CLOEXEC);
	struct findings findings = {.how = how, .root_length = strlen(root) + 1};

	if (wishes >= 0)
		file_read_all(wishes, &findings.wishes);
	int status = descend(&findings, root, INDEX_ROOT, check);
	if (status == 0 && wishes >= 0)
		unlinkat(folder, CHANGES_WISHES, 0);
	if (status == 0 && (findings.count || findings.in_use))
		status = refuse(&findings, folder, error);
	else if (status < 0 || (status = tidy_inside(&findings, root, INDEX_ROOT)) < 0)
		error_set(
		    error, status,
		    "can't fit the changes in %s to the source: %s; use --read-only to leave them aside",
		    home, strerror(-status));
	if (status == 0)
		unlinkat(folder, CHANGES_CONFLICTS, 0);
	if (status == 0 && how->alone && !kept && !place_count(root) && !place_count(markers))
		overlay_remove_holder(root);
	buffer_free(&findings.wishes);
	buffer_free(&findings.conflicts);
	buffer_free(&findings.named);
	free(findings.last);
	free(findings.in_use);
	return status;
}

int changes_reconcile(const struct reconcile *how, char totals[256], struct error *error)
{
	const char *home = how->overlay.state->folder;
	AUTO_CLOSE int folder = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO_FREE char *snapshot =
	    mem_printf("%016" PRIx64 " ", fingerprint(how->overlay.index, INDEX_ROOT, how->partial));
	AUTO_FREE char *checked = place_link(home, CHANGES_CHECKED);
	struct changes_totals sum;

	*totals = '\0';
	if (checked && (how->ending || strncmp(checked, snapshot, strlen(snapshot)) == 0)) {
		snprintf(totals, 256, "%s", checked + min_u64(strlen(snapshot), strlen(checked)));
		return 0;
	}
	changes_doubt(home);
	int status = look_at_all(how, folder, error);
	if (status < 0 || changes_add_up(home, (struct timespec){0}, &sum) < 0)
		return status;
	snprintf(totals, 256, "%s", sum.all ? changes_describe(&sum).text : "");
	AUTO_FREE char *text = mem_printf("%s%s", snapshot, totals);
	if (how->alone && faccessat(folder, CHANGES_WISHES, F_OK, 0) < 0)
		(void)!symlinkat(text, folder, CHANGES_CHECKED);
	return 0;
}
