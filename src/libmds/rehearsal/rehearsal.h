/* Sees what a process opens and reads in mounts, from any language, and keeps it from waiting for the source.
 *
 * For the Python hook's forked copies alone, and no part of mds.h: none of this can be undone. The process
 * runs one sample between _begin and _end, which is a take. System calls are caught by seccomp, and reads of
 * mappings by page faults. The first access to bytes that aren't allowed is a miss: a call fails with EIO, a
 * mapping shows zeros, and STOP_SIGNAL is raised, so that the interpreter ends the take when C returns to it.
 *
 * One thread calls these. Any thread may make the accesses.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define STOP_SIGNAL SIGURG
/* A file is ignored while the byte at this offset, which none has, is allowed. */
#define REHEARSAL_IGNORED ((UINT64_C(1) << 50) - 1)

enum rehearsal_mode {
	REHEARSAL_OFF,
	REHEARSAL_FIRST_OPEN, /* an open is a miss, unless the file is ignored */
	REHEARSAL_ALL_OPENS,  /* the same, but a small file is noted and really opens */
	REHEARSAL_RANGES,     /* opening a small file is an access to all of it; a large one is watched */
	REHEARSAL_EMPTY,      /* every file opens empty, and nothing is noted */
	REHEARSAL_ZEROS,      /* the same, with a few blocks of zeros */
};

struct rehearsal_access {
	uint64_t key, size; /* of the file */
	const char *path;   /* good until the next take */
	uint64_t offset, length;
	int64_t depth; /* of the stack, which tells one caller from another; 0 for another thread */
	uint64_t missed;
};

/* Starts catching opens, and refusing changes to files. Calling it again does nothing. Returns 0 or -errno,
 * as the next three do. */
int mds_rehearsal_watch_opens(void);
/* These put watched stand-ins in place of a descriptor and a mapping that the process inherited. */
int mds_rehearsal_adopt_descriptor(int fd, const char *path, uint64_t position);
int mds_rehearsal_adopt_mapping(void *start, size_t length, const char *path, uint64_t offset);
/* Starts catching reads, after the adoptions. */
int mds_rehearsal_watch_reads(void);

/* Whether takes may really read these bytes, to the page. A process shares this with the children that it
 * forks after _watch_opens. What was allowed long ago may be forgotten. */
void mds_rehearsal_allow(uint64_t key, uint64_t offset, uint64_t length, int is_allowed);

/* STOP_SIGNAL is also raised at the `last_count`th access from `last_depth`, unless that count is 0. */
void mds_rehearsal_begin(enum rehearsal_mode mode, int64_t last_depth, size_t last_count);
/* Returns how many accesses there were. Those to neighbouring pages, by one caller, count as one. */
size_t mds_rehearsal_end(const struct rehearsal_access **accesses);
/* The same, with only the first miss of the latest take in this process or a fork, which may have crashed. */
size_t mds_rehearsal_last_miss(const struct rehearsal_access **accesses);

/* For the preload library, whose opens never reach the kernel by their names; see abi/rehearsal.h. */
int mds_rehearsal_open(const char *path, int flags);
