/* A changes folder: what a user wrote over one source. It is their data, and any number of mounts on any
 * number of nodes may use it at once.
 *
 *   format     CHANGES_FORMAT, then the source's name on a line
 *   files/     ordinary files, links and folders, each at its path in the dataset
 *   lock       whose bytes are locked (see CHANGES_BYTE_GUARD), and hold a number that each new copy changes,
 *              and then the hints of all mounts (see changes_state)
 *   checked    the snapshot that the changes are known to fit, and their totals; absent while anyone writes
 *   conflicts  the paths for which a run was last refused, each on a line
 *   keep       the paths given to `mdsfs changes keep`, each ended by a NUL, until a run has acted on them
 *   work/      copies that aren't in place yet, and what else matters only while jobs run
 *   waiting/   an empty file for each mount on a network file system that hasn't noticed files/ yet
 *
 * A file or link in files/ stands in place of whatever the source has there. A folder shows its own entries
 * over those of its *origin*: the source's folder of the same name in its parent's origin. Reserved names in
 * a folder say the rest. They are written as links, which appear whole or not at all:
 *
 *   .mdsfs-hidden/NAME   A marker: the origin's NAME doesn't show. Its text is the version that was hidden.
 *                        Then comes CHANGES_UNCOPIED, unless the file at NAME is its copy; and for a copy
 *                        that may be as it was made, CHANGES_UNWRITTEN and its fingerprint. The marker of a
 *                        removed folder is a folder, with the markers of what that held.
 *   .mdsfs-origin        The folder was renamed. Its text is its origin's path in the source.
 *   .mdsfs-beside/NAME   NAME extends the name of a file of the origin, as x.db-wal does. Its text is the
 *                        length of that name, a colon, and the version that NAME was made for.
 *   .mdsfs-keep          The folder matters although it may be empty.
 *
 * A folder that is there only to hold changes to the source's has a .mdsfs-hidden, so that changes can be
 * listed without the source. Format 1 lacked the last two names, fingerprints, and markers that are folders.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/types.h>

#define CHANGES_FORMAT "mdsfs changes 2\n"
#define CHANGES_FIRST_FORMAT "mdsfs changes 1\n"
#define CHANGES_FORMAT_FILE "format"
#define CHANGES_FILES "files"
#define CHANGES_LOCK "lock"
#define CHANGES_CHECKED "checked"
#define CHANGES_CONFLICTS "conflicts"
#define CHANGES_WISHES "keep"
#define CHANGES_WORK "work"
#define CHANGES_WAITING "waiting"
#define CHANGES_HIDDEN ".mdsfs-hidden"
#define CHANGES_ORIGIN ".mdsfs-origin"
#define CHANGES_BESIDE ".mdsfs-beside"
#define CHANGES_KEEP ".mdsfs-keep"
#define CHANGES_UNCOPIED ";uncopied"
#define CHANGES_UNWRITTEN ";unwritten:"

/* Bytes of the lock file, which take open file description locks. */
#define CHANGES_BYTE_GUARD 0 /* see OVERLAY_GUARD */
#define CHANGES_BYTE_USERS 1 /* shared by the mounts that show the changes */

/* The one that is shared while the file with this st_ino is open in a FUSE mount's page cache; or open there
 * for writing. */
static inline off_t changes_paged_byte(uint64_t inode, bool for_writing)
{
	return 2 + 2 * (off_t)(inode % (UINT64_C(1) << 60)) + for_writing;
}

#define CHANGES_FIRST_HINT sizeof(uint64_t)
#define CHANGES_HINTS (4096 - CHANGES_FIRST_HINT)

/* A source file up to this size is copied when it is opened for writing. */
#define CHANGES_SMALL_FILE (UINT64_C(64) << 20)

/* The preload library opens a larger one through FUSE with these flags, and so promises to send the ioctl
 * before it maps the file shared. Anybody else may map it unseen. */
#define CHANGES_OPEN_WATCHED (O_NOATIME | O_NOFOLLOW)
#define CHANGES_IOCTL_MAP _IO('M', 0xd5)

#define CHANGES_MAX_FOLDER 1100 /* bytes of its path, which leaves a dataset's own most of PATH_MAX */
#define CHANGES_MAX_NAMED 3
#define CHANGES_MAX_HELD 4096

enum changes_refusal {
	CHANGES_NEEDS_COPY, /* a write to a file that others use in a way that can't follow its copy */
	CHANGES_MAPPING, /* a shared mapping that another job's FUSE wouldn't keep up with, or the reverse */
	/* These often do no harm, and are told only if the job fails. */
	CHANGES_PASSING,   /* as the first, but of a lock, or of reads that may never come */
	CHANGES_UNPAGED,   /* as the second, if FUSE is asked for a mapping, which it doesn't tell us */
	CHANGES_NO_PARENT, /* ".." from a removed folder */
	CHANGES_REFUSALS,
};

/* What one mount shares with its readers about the write layer. */
struct changes_state {
	bool writable;
	bool chosen;   /* by --changes-dir */
	bool local;    /* the folder is on a disk of this machine */
	bool remote;   /* its file system caches what other machines may change */
	bool polled;   /* other machines are expected to change it */
	bool fleeting; /* it goes with the container, or at the next boot */
	/* files/ exists. Until then the index is the whole truth, and nobody looks at the folder. */
	_Atomic bool present;
	/* Every other mount knows that too, so a change will be seen. Nothing is changed until then. */
	_Atomic bool begun;
	int32_t failure;       /* the errno, if the folder could not be made */
	char folder[PATH_MAX]; /* absolute, with no links */
	char own_lock[128];    /* a read-only mount has no folder, and this file in place of its lock */
	char earlier[256];     /* the totals of the changes that the mount began with, or "" */
	char id[17];           /* of the mount, which starts the names of its files in work/ */
	uint64_t salt;         /* of the folder and its user, so that other changes' pins don't count */
	dev_t device;
	uint64_t disk_blocks, disk_free; /* of 4 KiB, when the mount began */

	/* The inode numbers, as overlay_stat gives them, of the files whose pages FUSE has because they are
	 * open there. The preload library leaves those to FUSE. Free places are 0. */
	_Atomic uint64_t held[CHANGES_MAX_HELD];
	int32_t holders[CHANGES_MAX_HELD]; /* of a source's file, its handles; only for the server */
	_Atomic uint32_t held_end;

	/* By a hash of what was pinned (see overlay/sharing.h): 0 where nothing has been. */
	_Atomic uint8_t hints[CHANGES_HINTS];

	/* For each kind, how many calls were refused, and the path of one. */
	struct {
		_Atomic uint64_t count;
		char path[1024];
	} refusals[CHANGES_REFUSALS];

	/* Writes that the preload library refused because the mount is read-only, and the first paths. */
	_Atomic uint64_t refused;
	_Atomic uint32_t named;
	char refused_paths[CHANGES_MAX_NAMED][256];
};
