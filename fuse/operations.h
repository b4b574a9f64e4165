/* The answers to the kernel's requests that come from the index and the engine: all of a read-only mount's.
 * Results are as in call.h. */
#pragma once

#include "fuse/call.h"

#define MAX_TRANSFER MIB /* of one read or write */

/* For the loop's thread. -ENOSYS for a kind that it doesn't know, which the kernel then does without. */
int answer(struct call *call);
/* For any thread, which lends a buffer. -ENOSYS unless the index or the cache has the answer. */
int answer_at_once(struct call *call, uint8_t buffer[MAX_TRANSFER]);
/* For the loop's thread: has the engine answer a READ, or an OPEN whose `handle` is set. */
int answer_by_engine(struct call *call);

/* The rest is for any thread. */

/* Answers a GETXATTR or a LISTXATTR, which may ask only for the size. */
int answer_value(struct call *call, const void *value, size_t size);
/* Call before giving out any handle of a source's file, with the whole file or with nothing. A first open
 * puts those bytes into the kernel's page cache, which saves the reader a round trip. */
void front_note_opened(struct front *front, uint64_t inode, const void *data, size_t size);
struct fuse_attr front_attributes(const struct front *front, const struct stat *info);

/* Folder offsets: "." and "..", then each child's node plus this, which stays good through a refresh. */
#define FIRST_CHILD_OFFSET 3
/* Where to go on after the entry with this offset: 0 and 1 are the dots, and then come the children. */
uint64_t place_after(const struct index *index, uint32_t folder, uint64_t offset);
/* Adds to the reply to a READDIR or a READDIRPLUS. False if that is full. */
bool add_to_listing(const struct call *call, struct buffer *reply, const struct fuse_entry_out *entry,
                    const char *name, uint32_t length, uint64_t offset);
