/* libmds: tells an mdsfs mount which samples a training run will read next. See libmds(3).
 *
 * Functions that return int give 0 or -errno, and leave a sentence for mds_error. The library never prints,
 * exits or starts a thread. One thread at a time may use a folder and the schedules made from it; a forked
 * child may use those that it inherited. A function that frees takes NULL.
 */
#ifndef MDS_H
#define MDS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Why this thread's last failed call failed. */
const char *mds_error(void);

/* ---- Folders. Files are known by numbers, which hold for the life of the mount. ---- */

struct mds_folder;

#define MDS_NO_FILE UINT32_MAX
/* Also take a folder that is in no mount, by listing all of it now. Nothing can be published there. */
#define MDS_ANY_FOLDER 1U

/* -ENODEV if `path` isn't in an mdsfs mount. An open folder holds no descriptor, and follows refreshes. */
int mds_open(struct mds_folder **folder, const char *path, unsigned flags);
void mds_close(struct mds_folder *folder);
/* Absolute; NULL for a folder that is in no mount. */
const char *mds_mount_point(const struct mds_folder *folder);
/* Grows with each `mdsfs refresh`, after which samples listed earlier may be out of date. */
uint32_t mds_generation(struct mds_folder *folder);
/* The number of the file at `path`, which is absolute or relative to the folder, or MDS_NO_FILE. */
uint32_t mds_lookup(struct mds_folder *folder, const char *path);
/* Writes a file's path, relative to the folder. -ERANGE if there is no such file or `size` is too small. */
int mds_path(struct mds_folder *folder, uint32_t file, char *path, size_t size);

/* ---- Samples, numbered as torchvision's ImageFolder numbers them. ---- */

/* Read-only, and independent of the folder once made. Later versions may add fields at the end. */
struct mds_samples {
	size_t count;
	const uint32_t *files;   /* each sample's file number */
	const uint32_t *labels;  /* each sample's class */
	const uint64_t *offsets; /* where each path starts in `paths`; offsets[count] is where they end */
	const char *paths;       /* relative to the folder, each ending in NUL */
	size_t class_count;
	const char *const *classes; /* names; a class may have no samples */
};

/* `extensions` is a list of endings such as ".jpg,.png", matched without case; "*" takes every file, and NULL
 * means ImageFolder's own. */
int mds_samples_list(struct mds_samples **samples, struct mds_folder *folder, const char *extensions);
void mds_samples_free(struct mds_samples *samples);

/* ---- PyTorch's orders. These need no mount, and any thread may call them. ---- */

/* From the next count on, versions of PyTorch shuffle differently from each other. */
#define MDS_MAX_SHUFFLE 214748363

/* torch.randperm(count) from a CPU generator with this seed. -ERANGE above MDS_MAX_SHUFFLE. */
int mds_randperm(uint32_t *order, size_t count, uint64_t seed);

#define MDS_NO_SHUFFLE 1U
#define MDS_DROP_LAST 2U

/* The arguments of torch.utils.data.DistributedSampler. */
struct mds_sampler {
	uint64_t count; /* len(dataset) */
	uint64_t seed;
	uint32_t rank, world_size;
	uint32_t flags;
};

/* How many samples each rank gets in an epoch. */
size_t mds_sampler_length(const struct mds_sampler *sampler);
/* Writes that many positions in the dataset. -EINVAL for a rank outside the world size. */
int mds_sampler_order(const struct mds_sampler *sampler, uint64_t epoch, uint32_t *order);

/* ---- Schedules. A schedule is only a hint: a wrong one costs speed, never correctness. ---- */

/* One writer appends, the mount follows, and neither ever waits for the other. A writer that dies leaves a
 * valid, shorter schedule. */
struct mds_schedule;

/* Or this into the number of a file that belongs to the same sample as the one before it, such as a mask. */
#define MDS_COMPANION (UINT32_C(1) << 30)

/* The folder, the rank and the publisher are a schedule's name. Zero is the default of every field. */
struct mds_schedule_options {
	const char *publisher; /* up to 63 bytes; "libmds" */
	const char *origin;    /* for people, in `mdsfs stats`: "DistributedSampler, seed 0" */
	uint32_t rank, world_size;
	int32_t owner;     /* the process whose end drops the schedule; 0 for none */
	uint64_t capacity; /* in files or ranges, and epochs; 2^28. Only what is used takes memory. */
};

/* The folder must outlive the schedule. `options` may be NULL. */
int mds_schedule_create(struct mds_schedule **schedule, struct mds_folder *folder,
                        const struct mds_schedule_options *options);
/* Marks the start of an epoch, the first one too. */
int mds_schedule_epoch(struct mds_schedule *schedule, uint32_t epoch);
/* Appends all or nothing: -ERANGE if a number isn't a file's, -ENOSPC if the schedule is full. A file that a
 * refresh has replaced stands for its replacement. */
int mds_schedule_append(struct mds_schedule *schedule, const uint32_t *files, size_t count);
/* Hands the schedule to the mount, once, in place of any of the same name. Appending may go on afterwards. */
int mds_schedule_publish(struct mds_schedule *schedule);
/* Promises that nothing more will be appended. */
void mds_schedule_finish(struct mds_schedule *schedule);
/* How many files and epochs were appended, and how many of those the readers have got past. */
uint64_t mds_schedule_length(const struct mds_schedule *schedule);
uint64_t mds_schedule_position(const struct mds_schedule *schedule);
/* A published schedule stays with the mount until it is replaced or withdrawn, or its owner ends. */
void mds_schedule_free(struct mds_schedule *schedule);
/* Drops the schedule with this name, whoever published it. It is no failure if there is none. */
int mds_withdraw(struct mds_folder *folder, uint32_t rank, const char *publisher);

/* ---- Schedules of ranges, for samples that lie inside large files. ---- */

struct mds_range {
	uint64_t offset;
	uint32_t length;
	uint32_t file;
};

/* Such a schedule takes mds_schedule_append_ranges in place of mds_schedule_append; the rest is the same. */
int mds_schedule_create_ranges(struct mds_schedule **schedule, struct mds_folder *folder,
                               const struct mds_schedule_options *options);
/* Fails as mds_schedule_append does, or with -EINVAL for a range of no bytes. */
int mds_schedule_append_ranges(struct mds_schedule *schedule, const struct mds_range *ranges, size_t count);
/* Reads don't show how far the readers are, so say that they are done with the first `count` entries, counted
 * as by mds_schedule_length. The mount fetches and keeps mds_schedule_window bytes beyond those. */
void mds_schedule_consume(struct mds_schedule *schedule, uint64_t count);
/* 0 until the mount has looked at the schedule. */
uint64_t mds_schedule_window(const struct mds_schedule *schedule);
/* Each entry from the consumed ones up to this count is here, or can't be had. */
uint64_t mds_schedule_arrived(const struct mds_schedule *schedule);
/* Names a process that reads only to learn the ranges. The mount neither counts nor follows it. */
void mds_schedule_set_rehearser(struct mds_schedule *schedule, int32_t process);

/* ---- The training loop. ---- */

/* Tells `mdsfs stats` that a rank's training loop took more batches, how long it waited for them, and how
 * long it computed. Never waits; call it a few times a second at most. */
void mds_report_batches(const struct mds_folder *folder, uint32_t rank, uint64_t batches, uint64_t waited_ns,
                        uint64_t computed_ns);

#ifdef __cplusplus
}
#endif

#endif
