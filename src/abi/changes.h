/* A changes folder: what a user wrote over one source. It is their data, and any number of mounts on any
 * number of nodes may use it at once, with no lock.
 *
 *   format     CHANGES_FORMAT, then the source's name on a line
 *   files/     ordinary files, links and folders, each at its path in the dataset
 *   work/      copies that aren't whole yet, and files that were removed while open
 *   waiting/   an empty file for each mount that hasn't noticed files/ yet
 *
 * A file or link in files/ stands in place of whatever the source has there. A folder shows its own entries
 * over those of its *origin*: the source's folder of the same name in its parent's origin. Two reserved names
 * in a folder change that. Both are written as links, which appear whole or not at all:
 *
 *   .mdsfs-hidden/NAME   A marker: the origin's NAME doesn't show. Its text is the version that was hidden,
 *                        and for a file that wasn't copied first, CHANGES_UNCOPIED.
 *   .mdsfs-origin        The folder was renamed. Its text is its origin's path in the source.
 *
 * A folder that is there only to hold changes to the source's has a .mdsfs-hidden, even an empty one, so that
 * changes can be listed without the source.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define CHANGES_FORMAT "mdsfs changes 1\n"
#define CHANGES_FORMAT_FILE "format"
#define CHANGES_FILES "files"
#define CHANGES_WORK "work"
#define CHANGES_WAITING "waiting"
#define CHANGES_HIDDEN ".mdsfs-hidden"
#define CHANGES_ORIGIN ".mdsfs-origin"
#define CHANGES_UNCOPIED ";uncopied"

#define CHANGES_MAX_NAMED 3
#define CHANGES_MAX_RENAMED 64

/* What one mount shares with its readers about the write layer. */
struct changes_state {
	bool writable;
	bool chosen; /* by --changes-dir */
	bool remote; /* the folder's file system caches what other machines may change */
	/* files/ exists. Until then the index is the whole truth, and nobody looks at the folder. */
	_Atomic bool present;
	/* Every other mount knows that too, so a change will be seen. Nothing is changed until then. */
	_Atomic bool begun;
	int32_t failure;       /* the errno, if the folder could not be made */
	char folder[PATH_MAX]; /* absolute, with no links */

	/* The st_ino of the last files that were renamed while open through FUSE, to which they must be left.
	 */
	_Atomic uint64_t renamed[CHANGES_MAX_RENAMED], renamed_count;

	/* Writes that the preload library refused because the mount is read-only, and the first paths. */
	_Atomic uint64_t refused;
	_Atomic uint32_t named;
	char refused_paths[CHANGES_MAX_NAMED][256];
};
