/* The dataset as its changes leave it: the rules of abi/changes.h, for both front ends.
 *
 * Nothing is remembered between calls, so processes and nodes share a changes folder as they would any other.
 * Each change takes effect in one system call, and the steps around it alter nothing that shows, so a kill
 * leaves the state before or the state after. Needs only libc, and passes through none of the preload
 * library's hooks. Any thread may call. Results are 0 or -errno; errno itself is overwritten.
 */
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "abi/changes.h"
#include "abi/index.h"
#include "base/proc.h"

/* The entry is a file of the source. Put a copy in its place (see sharing.h), and repeat the call. */
#define OVERLAY_NEEDS_COPY (-EINPROGRESS)
#define OVERLAY_VERSION_SIZE 64
#define OVERLAY_MARKER_SIZE 128
#define OVERLAY_WORK_PATH (CHANGES_MAX_FOLDER + 128) /* enough for anything in work/ */
/* In the inode number of what the source doesn't have. */
#define OVERLAY_OWN_INODE (UINT64_C(1) << 62)
/* In a listing, the origin's children are at 2 plus their ranks, and new names at this plus their hashes. */
#define OVERLAY_FIRST_NEW (UINT64_C(1) << 61)

/* A system call that gives -errno. */
#define OVERLAY_CALL(name, ...)                                                                              \
	({                                                                                                   \
		long call_result = syscall(SYS_##name, __VA_ARGS__);                                         \
		call_result < 0 ? -errno : (int)call_result;                                                 \
	})

struct overlay {
	const struct index *index;
	struct changes_state *state;
};

/* What one path leads to. */
struct overlay_entry {
	struct overlay overlay;
	char *path; /* its place in files/, whether or not anything is there; the caller's PATH_MAX bytes */
	size_t root_length, length;
	mode_t type;      /* S_IFREG, S_IFDIR and so on; 0 if there is nothing */
	uint32_t node;    /* the source's file that shows here, or a folder's origin, or INDEX_NONE */
	uint32_t covered; /* what has this name in the parent's origin, shown or not, or INDEX_NONE */
	uint32_t parent;  /* that origin, or INDEX_NONE */
	bool own;         /* something is at `path`, and `real` describes it */
	bool parent_own;
	bool renamed, moved; /* it is a renamed folder; that, or below one */
	struct stat real;
};

/* Moves to a child, which may be missing. The name isn't "." or "..". */
int overlay_step(struct overlay_entry *entry, const char *name, size_t length);
/* A step for each name, from the root. Follows no link. `relative` may lie in `path`. */
int overlay_find(struct overlay_entry *entry, struct overlay overlay, char path[PATH_MAX],
                 const char *relative);
/* Finds a file of the source, or its copy, in its folder, wherever that is. -ESTALE if it has left that. */
int overlay_find_node(struct overlay_entry *entry, struct overlay overlay, char path[PATH_MAX],
                      uint32_t node);
/* Looks again, after a change. */
int overlay_reload(struct overlay_entry *entry);
int overlay_up(struct overlay_entry *entry);

/* The path from the root: "" or "/...". */
static inline const char *overlay_relative(const struct overlay_entry *entry)
{
	return entry->path + entry->root_length;
}

bool overlay_is_reserved(const char *name, size_t length);

/* Of an entry that exists; leaves st_dev, st_uid and st_gid to the caller. */
void overlay_stat(const struct overlay_entry *entry, struct stat *out);

/* Whether the source's file became this one, and wasn't removed or replaced first. */
bool overlay_is_copy(const struct overlay_entry *entry);

struct overlay_item {
	uint64_t position; /* grows along a listing, and stays the same while other entries come and go */
	uint64_t inode;
	const char *name;     /* not terminated; a new one is the listing's own */
	uint8_t length, type; /* DT_REG and so on */
};

/* "." and "..", the origin's names in order, and then the new ones. Zeroed is empty. */
struct overlay_listing {
	struct overlay_item *items;
	size_t count;
};

/* The only function here that allocates, with those that must know whether a folder is empty. */
int overlay_list(const struct overlay_entry *folder, struct overlay_listing *listing);
/* Finds the folder that overlay_stat gives this inode number, wherever it has been moved. Goes through all
 * folders that hold changes, if need be. */
int overlay_locate(struct overlay_entry *entry, uint64_t inode);
/* The first item at or after a position, or `count`. */
size_t overlay_seek(const struct overlay_listing *listing, uint64_t position);
void overlay_listing_free(struct overlay_listing *listing);

/* What follows changes things, so changes_state.begun must be set. An entry is out of date afterwards. */

/* After this, the caller may create something at the `path` of a missing entry. */
int overlay_prepare(struct overlay_entry *entry);
/* After this, the entry is at its `path`, for the caller to change, and counts as changed. */
int overlay_own(struct overlay_entry *entry);
/* As open(2), with the descriptor as the result. */
int overlay_open(struct overlay_entry *entry, int flags, mode_t mode);
int overlay_unlink(struct overlay_entry *entry);
int overlay_rmdir(struct overlay_entry *entry);
/* Of renameat2's flags, only RENAME_NOREPLACE is known. It is `from` that may need a copy. */
int overlay_rename(struct overlay_entry *from, struct overlay_entry *to, unsigned flags);
/* Makes what was added to a folder, and removed from it, outlast a power cut. */
int overlay_sync(struct overlay_entry *folder);

/* The text of a marker that hides this node. */
void overlay_version(const struct index *index, uint32_t node, char text[OVERLAY_VERSION_SIZE]);
/* The source's file in `folder` whose name this one extends, as x.db-wal does, or INDEX_NONE. */
uint32_t overlay_base(const struct index *index, uint32_t folder, const char *name);
/* The text of the link in CHANGES_BESIDE that records it. */
void overlay_base_version(const struct index *index, uint32_t base, char text[OVERLAY_MARKER_SIZE]);
/* Makes a link, or replaces it in one step. */
int overlay_set_link(const struct changes_state *state, const char *path, const char *text);
/* rmdir, for a real folder that may hold reserved names. */
int overlay_remove_holder(const char *path);
