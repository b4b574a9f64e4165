#include "changes/place.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/mem.h"

#define HASH_DIGITS 16

static int is_name(const struct dirent *entry)
{
	const char *name = entry->d_name;

	return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 && !overlay_is_reserved(name, strlen(name));
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

char *place_link(const char *folder, const char *name)
{
	AUTO_FREE char *path = mem_printf("%s/%s", folder, name);
	char text[PATH_MAX + 1];
	ssize_t length = readlink(path, text, sizeof(text));

	return length < 0 ? NULL : mem_printf("%.*s", (int)length, text);
}

void place_read(struct place *place, const char *folder, const char *markers, const char *name)
{
	struct stat marker;

	*place = (struct place){.name = name,
	                        .real = folder ? mem_printf("%s/%s", folder, name) : NULL,
	                        .hidden = mem_printf("%s/%s", markers, name)};
	if (lstat(place->hidden, &marker) == 0) {
		place->remembers = S_ISDIR(marker.st_mode);
		place->marker = place->remembers ? mem_string("folder") : place_link(markers, name);
	}
	place->own = folder && lstat(place->real, &place->info) == 0;
	if (!place->own && place->marker)
		place->info = marker;
	place->folder =
	    place->own ? S_ISDIR(place->info.st_mode) : place->marker && strcmp(place->marker, "folder") == 0;
	if (place->own && place->folder) {
		AUTO_FREE char *inner = mem_printf("%s/" CHANGES_HIDDEN, place->real);

		place->moved = place_link(place->real, CHANGES_ORIGIN);
		place->holder = !place->marker && !place->moved && access(inner, F_OK) == 0;
	}
}

void place_free(struct place *place)
{
	free(place->real);
	free(place->hidden);
	free(place->marker);
	free(place->moved);
}

int place_each(const char *folder, const char *markers, int (*visit)(void *context, struct place *place),
               void *context)
{
	AUTO_FREE struct dirent **names = NULL, **marked = NULL;
	int count = folder ? scandir(folder, &names, is_name, by_bytes) : 0;
	int status = count < 0 && errno != ENOENT && errno != EACCES ? -errno : 0;
	int marked_count = scandir(markers, &marked, is_name, by_bytes);

	for (int i = 0, j = 0; i < count || j < marked_count;) {
		int order = i >= count          ? 1
		            : j >= marked_count ? -1
		                                : strcmp(names[i]->d_name, marked[j]->d_name);
		struct place place;

		if (status == 0) {
			place_read(&place, folder, markers, (order <= 0 ? names[i] : marked[j])->d_name);
			status = place.own || place.marker ? visit(context, &place) : 0;
			place_free(&place);
		}
		if (order <= 0)
			free(names[i++]);
		if (order >= 0)
			free(marked[j++]);
	}
	return status;
}

static int count_name(void *count, int folder UNUSED, const struct proc_name *record)
{
	*(unsigned *)count += !overlay_is_reserved(record->name, strlen(record->name));
	return 0;
}

unsigned place_count(const char *folder)
{
	unsigned count = 0;

	return proc_each_name(AT_FDCWD, folder, count_name, &count) < 0 ? UINT_MAX : count;
}

void place_fingerprint(const struct stat *info, uint64_t bytes, char suffix[OVERLAY_VERSION_SIZE])
{
	const uint64_t fields[] = {(uint64_t)info->st_size,
	                           (uint64_t)info->st_mtim.tv_sec,
	                           (uint64_t)info->st_mtim.tv_nsec,
	                           info->st_mode,
	                           info->st_nlink,
	                           info->st_uid,
	                           info->st_gid};

	snprintf(suffix, OVERLAY_VERSION_SIZE, CHANGES_UNWRITTEN "%016" PRIx64 "%016" PRIx64,
	         (uint64_t)XXH3_64bits(fields, sizeof(fields)), bytes);
}

static uint64_t hash_file(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	AUTO_FREE char *bytes = mem_alloc(MIB);
	XXH3_state_t *state = XXH3_createState();
	ssize_t length = -1;

	XXH3_64bits_reset(state);
	while (state && (length = read(fd, bytes, MIB)) > 0)
		XXH3_64bits_update(state, bytes, (size_t)length);
	uint64_t hash = length == 0 ? XXH3_64bits_digest(state) : 0;
	XXH3_freeState(state);
	return hash;
}

bool place_is_unwritten(const struct place *place, bool surely)
{
	const char *noted = place->own && place->marker ? strstr(place->marker, CHANGES_UNWRITTEN) : NULL;
	char now[OVERLAY_VERSION_SIZE];

	/* Even LMDB's readers write this, and its first user starts it afresh. */
	if (!noted || strcmp(place->name, "lock.mdb") == 0)
		return noted;
	place_fingerprint(&place->info, 0, now);
	if (strncmp(noted, now, strlen(now) - HASH_DIGITS) != 0)
		return false;
	/* A program may put a file's time back, and tmpfs doesn't see every write through a mapping. */
	if (surely)
		place_fingerprint(&place->info, hash_file(place->real), now);
	return !surely || strcmp(noted, now) == 0;
}
