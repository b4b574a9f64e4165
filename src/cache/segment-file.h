/* A segment: one file that holds many small objects. No accounting, and no state.
 *
 *   header    32 bytes: "mdsslots", the version, how many slots follow, the file's name, a checksum of these
 *   slots     a struct segment_slot for each object, in the order of their arrival, and then zeros
 *   objects   end to end
 *
 * One mount at a time adds to it, and holds an flock meanwhile. An object's bytes are
 * written before its slot and never change, so a writer that dies leaves a valid, shorter segment.
 */
#pragma once

#include <sys/uio.h>

#include "base/buffer.h"
#include "cache/cache.h"

/* A mount that begins to add to a segment adds its name to this file, which saves other mounts from listing
 * the folder. It is only a hint. */
#define SEGMENT_FILE_NAMES "segments"
#define SEGMENT_FILE_MAX_SLOTS 16383

struct segment_slot {
	struct index_key key;
	uint64_t checksum; /* entry_checksum's, of block 0 */
	uint32_t offset;   /* 0 once it has been dropped */
	uint32_t size;     /* 0: not in use */
};

/* Where the first object goes. */
static inline uint64_t segment_file_start(uint32_t slots)
{
	return (slots + UINT64_C(1)) * sizeof(struct segment_slot);
}

/* These return a descriptor, or -errno. The first makes up a name. */
int segment_file_create(int dataset, uint32_t slots, uint64_t *name);
int segment_file_open(int dataset, uint64_t name, int flags);
/* To add to one that another mount has left, if it still ends at `end` and has more `slots` than are `used`.
 */
int segment_file_resume(int dataset, uint64_t name, uint32_t used, uint64_t end, uint32_t *slots);
/* Also false once it has been removed. An object that is added past the end would put zeros in place of bytes
 * that were cut off, which a reader would no longer miss. */
bool segment_file_ends_at(int fd, uint64_t end);
/* Whether a mount is adding to it. If not, none can until `fd` is closed. */
bool segment_file_is_growing(int fd);

/* Appends the slots from number `first` to the last that is in use, dropped and zeroed ones too. -EBADMSG if
 * the header is damaged. */
int segment_file_list(int fd, uint64_t name, uint32_t first, struct buffer *slots);
int segment_file_read_slot(int fd, uint32_t number, struct segment_slot *slot);
/* Reads slot->size bytes, and checks them: -EBADMSG. */
int segment_file_read(int fd, const struct segment_slot *slot, void *data);
/* Adds up to CACHE_MAX_ITEMS objects, which lie end to end, from slot number `first` on. */
int segment_file_add(int fd, uint32_t first, const struct segment_slot *slots, const struct iovec *objects,
                     size_t count);
/* Its bytes stay, since somebody may be reading them. */
int segment_file_drop(int fd, uint32_t number);

/* How many objects it holds: 0 if it is gone or its header is damaged, -errno if it can't be read now. */
int segment_file_count(int dataset, uint64_t name);
/* Checks every object, and adds to the two counts. If any is damaged, a new segment takes its place, with the
 * rest. */
void segment_file_verify(int dataset, uint64_t name, uint64_t *checked, uint64_t *damaged);
