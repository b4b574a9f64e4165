#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/mem.h"
#include "base/options.h"
#include "libmds/mds.h"
#include "libmds/path-list.h"

#define PUBLISHER "mds-schedule"
#define UNSET UINT64_MAX
#define MAX_WORLD_SIZE UINT32_MAX
#define MAX_EPOCH (UINT64_C(1) << 30)
/* A schedule takes four bytes of memory for each sample of each epoch. */
#define MAX_ENTRIES (UINT64_C(1) << 31)

struct settings {
	const char *dir, *seed, *extensions, *from;
	uint64_t rank, world_size, epochs, start_epoch;
	bool drop_last, no_shuffle, print, null, withdraw, version;
};

/* Every epoch is `sampler`'s order of `files`. A list is a dataset that one rank reads unshuffled. */
struct plan {
	struct mds_folder *folder;
	struct buffer files;
	struct mds_sampler sampler;
	uint32_t *epoch; /* the files of one */
	size_t length;   /* of an epoch */
};

static const struct option_spec specs[] = {
    OPTION("rank", OPTION_NUMBER, struct settings, rank, "R",
           "this process's rank (from torchrun, mpirun or srun; or 0)"),
    OPTION("world-size", OPTION_COUNT, struct settings, world_size, "W",
           "how many ranks there are (likewise; or 1)"),
    OPTION("seed", OPTION_TEXT, struct settings, seed, "S", "the sampler's seed (0)"),
    OPTION("epochs", OPTION_COUNT, struct settings, epochs, "E", "how many epochs to schedule (1)"),
    OPTION("start-epoch", OPTION_NUMBER, struct settings, start_epoch, "N", "the first one's number (0)"),
    OPTION("drop-last", OPTION_FLAG, struct settings, drop_last, NULL, "as the sampler's drop_last=True"),
    OPTION("no-shuffle", OPTION_FLAG, struct settings, no_shuffle, NULL, "as the sampler's shuffle=False"),
    OPTION("extensions", OPTION_TEXT, struct settings, extensions, "LIST",
           "which files are samples, such as .npy,.wav (ImageFolder's)"),
    OPTION("from", OPTION_TEXT, struct settings, from, "LIST",
           "take this rank's order from a file of paths, or - for stdin"),
    OPTION("print", OPTION_FLAG, struct settings, print, NULL, "print the order and publish nothing"),
    OPTION("null", OPTION_FLAG, struct settings, null, NULL, "paths in --from and --print end in NUL"),
    OPTION("withdraw", OPTION_FLAG, struct settings, withdraw, NULL, "drop this rank's schedule for DIR"),
    OPTION("version", OPTION_FLAG, struct settings, version, NULL, "show the version"),
    {0},
};

static int from_library(int status, struct error *error)
{
	return status < 0 ? error_set(error, status, "%s", mds_error()) : 0;
}

static bool parse_whole(const char *text, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(text, &end, 10);
	return isdigit((unsigned char)*text) && !*end && errno == 0;
}

/* Leaves a number that is set alone. Returns the variable that was used, in `origin`. */
static int from_environment(uint64_t *number, const char *name, const char **origin, struct error *error)
{
	const char *text = getenv(name);

	if (*number != UNSET || !text || !*text)
		return 0;
	*origin = name;
	if (parse_whole(text, number) && *number != UNSET)
		return 0;
	return error_set(error, -EINVAL, "%s is '%s', not a whole number; pass --rank and --world-size", name,
	                 text);
}

static int settle_rank(struct settings *settings, struct error *error)
{
	/* The innermost launcher first. */
	static const char *const launchers[][2] = {
	    {"RANK", "WORLD_SIZE"},
	    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	    {"PMI_RANK", "PMI_SIZE"},
	    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
	};
	const char *rank_origin = "--rank", *size_origin = "--world-size";

	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++)
		if (from_environment(&settings->rank, launchers[i][0], &rank_origin, error) < 0 ||
		    from_environment(&settings->world_size, launchers[i][1], &size_origin, error) < 0)
			return -EINVAL;
	/* A batch script has SLURM_NTASKS too, and is one process. With no job's id, it was passed on by
	 * hand. */
	if (!getenv("SLURM_JOB_ID") &&
	    from_environment(&settings->world_size, "SLURM_NTASKS", &size_origin, error) < 0)
		return -EINVAL;
	if (settings->rank == UNSET)
		settings->rank = 0;
	if (settings->world_size == UNSET) {
		/* Where the rank only names the schedule, any world that holds it will do. */
		settings->world_size = settings->from || settings->withdraw ? settings->rank + 1 : 1;
		size_origin = "the default";
	}
	if (settings->world_size > MAX_WORLD_SIZE)
		return error_set(error, -EINVAL, "the world size can be %u at most", MAX_WORLD_SIZE);
	if (settings->rank >= settings->world_size)
		return error_set(error, -EINVAL,
		                 "rank %" PRIu64 " (from %s) is outside a world size of %" PRIu64
		                 " (from %s); ranks count from 0 and stay below --world-size",
		                 settings->rank, rank_origin, settings->world_size, size_origin);
	return 0;
}

static int settle(struct settings *settings, struct mds_sampler *sampler, struct error *error)
{
	const char *seed = settings->seed ? settings->seed : "0";

	if (settings->from && (settings->seed || settings->extensions || settings->drop_last))
		return error_set(
		    error, -EINVAL,
		    "--from gives the order itself; leave out --seed, --extensions and --drop-last");
	if (settings->withdraw && (settings->print || settings->from))
		return error_set(error, -EINVAL, "--withdraw doesn't go with --print or --from");
	if (settings->epochs > MAX_EPOCH || settings->start_epoch > MAX_EPOCH - settings->epochs)
		return error_set(error, -EINVAL, "epochs are numbered below %" PRIu64, MAX_EPOCH);
	if (!parse_whole(seed + (*seed == '-'), &sampler->seed))
		return error_set(error, -EINVAL, "--seed takes a whole number, not '%s'", seed);
	if (settle_rank(settings, error) < 0)
		return -EINVAL;
	sampler->seed = *seed == '-' ? -sampler->seed : sampler->seed;
	sampler->rank = settings->from ? 0 : (uint32_t)settings->rank;
	sampler->world_size = settings->from ? 1 : (uint32_t)settings->world_size;
	sampler->flags = (settings->no_shuffle || settings->from ? MDS_NO_SHUFFLE : 0) |
	                 (settings->drop_last ? MDS_DROP_LAST : 0);
	return 0;
}

static int list_samples(struct plan *plan, const struct settings *settings, struct error *error)
{
	struct mds_samples *samples;
	int status = from_library(mds_samples_list(&samples, plan->folder, settings->extensions), error);

	if (status < 0)
		return status;
	if (samples->class_count == 0)
		status =
		    error_set(error, -ENODATA,
		              "%s: no class folders here; name the folder that ImageFolder gets, or give "
		              "the order with --from LIST",
		              settings->dir);
	else if (samples->count == 0)
		status = error_set(
		    error, -ENODATA,
		    "%s: its class folders hold no %s files; say which are samples with --extensions",
		    settings->dir, settings->extensions ? settings->extensions : "image");
	else
		buffer_add(&plan->files, samples->files, samples->count * sizeof(uint32_t));
	mds_samples_free(samples);
	return status;
}

static int fill_epoch(struct plan *plan, uint64_t epoch)
{
	const uint32_t *files = (const uint32_t *)plan->files.data;
	int status = mds_sampler_order(&plan->sampler, epoch, plan->epoch);

	for (size_t i = 0; status == 0 && i < plan->length; i++)
		plan->epoch[i] = files[plan->epoch[i]];
	return status;
}

static int print(struct plan *plan, const struct settings *settings, struct error *error)
{
	char path[2 * PATH_MAX];
	int status = 0;

	for (uint64_t i = 0; status == 0 && i < settings->epochs && !ferror(stdout); i++) {
		status = fill_epoch(plan, settings->start_epoch + i);
		for (size_t at = 0; status == 0 && at < plan->length; at++) {
			status = mds_path(plan->folder, plan->epoch[at], path, sizeof(path));
			if (status == 0 && !settings->null && strchr(path, '\n'))
				return error_set(error, -EINVAL,
				                 "%s: this name holds a line break; add --null to print it",
				                 path);
			if (status == 0)
				printf("%s%c", path, settings->null ? '\0' : '\n');
		}
	}
	return from_library(status, error);
}

static char *describe(const struct settings *settings)
{
	if (settings->from)
		return mem_printf("the list %s",
		                  strcmp(settings->from, "-") ? settings->from : "on standard input");
	if (settings->no_shuffle)
		return mem_string("DistributedSampler, no shuffle");
	return mem_printf("DistributedSampler, seed %s", settings->seed ? settings->seed : "0");
}

static int publish(struct plan *plan, const struct settings *settings, struct error *error)
{
	AUTO_FREE char *origin = describe(settings);
	struct mds_schedule *schedule;
	struct mds_schedule_options options = {.publisher = PUBLISHER,
	                                       .origin = origin,
	                                       .rank = (uint32_t)settings->rank,
	                                       .world_size = (uint32_t)settings->world_size,
	                                       .capacity = settings->epochs * (plan->length + 1)};

	if (options.capacity > MAX_ENTRIES)
		return error_set(error, -EINVAL,
		                 "so many epochs would take too much memory; schedule %" PRIu64
		                 " at most, and the rest later with --start-epoch",
		                 MAX_ENTRIES / (plan->length + 1));
	int status = mds_schedule_create(&schedule, plan->folder, &options);
	for (uint64_t i = 0; status == 0 && i < settings->epochs; i++) {
		status = fill_epoch(plan, settings->start_epoch + i);
		if (status == 0)
			status = mds_schedule_epoch(schedule, (uint32_t)(settings->start_epoch + i));
		if (status == 0)
			status = mds_schedule_append(schedule, plan->epoch, plan->length);
		/* After the first epoch, so that fetching starts while the others are computed. */
		if (status == 0)
			status = mds_schedule_publish(schedule);
	}
	if (status == 0)
		mds_schedule_finish(schedule);
	mds_schedule_free(schedule);
	return from_library(status, error);
}

static int carry_out(struct plan *plan, struct settings *settings, struct error *error)
{
	int status = settle(settings, &plan->sampler, error);

	if (status == 0)
		status = from_library(
		    mds_open(&plan->folder, settings->dir, settings->print ? MDS_ANY_FOLDER : 0), error);
	if (status < 0)
		return status;
	if (settings->withdraw)
		return from_library(mds_withdraw(plan->folder, (uint32_t)settings->rank, PUBLISHER), error);
	status = settings->from
	             ? path_list_read(&plan->files, plan->folder, settings->from, settings->null, error)
	             : list_samples(plan, settings, error);
	if (status < 0)
		return status;
	plan->sampler.count = plan->files.size / sizeof(uint32_t);
	plan->length = mds_sampler_length(&plan->sampler);
	plan->epoch = mem_zero(plan->length + 1, sizeof(uint32_t));
	return settings->print ? print(plan, settings, error) : publish(plan, settings, error);
}

static int run(int argc, char **argv, struct error *error)
{
	struct settings settings = {.rank = UNSET, .world_size = UNSET, .epochs = 1};
	struct command_line line = {
	    .name = "mds-schedule",
	    .operands = "DIR",
	    .summary =
	        "Tells a mount in which order DIR will be read, so that it fetches ahead: the order of\n"
	        "PyTorch's DistributedSampler over ImageFolder(DIR), or any other with --from.",
	    .min_operands = 1,
	    .max_operands = 1,
	    .groups = (const struct option_group[]){{specs, &settings}, {0}},
	};
	struct plan plan = {0};
	int status = options_parse(&line, argc, argv, error);

	if (settings.version) {
		puts("mds-schedule " PACKAGE_VERSION);
		return 0;
	}
	if (status != 0)
		return status > 0 ? 0 : status;
	settings.dir = line.operand[0];
	status = carry_out(&plan, &settings, error);
	free(plan.epoch);
	buffer_free(&plan.files);
	mds_close(plan.folder);
	return status;
}

int main(int argc, char **argv)
{
	struct error error = {""};
	int status = run(argc, argv, &error);

	if (status == 0 && (fflush(stdout) != 0 || ferror(stdout)))
		status = error_set(&error, -EIO, "can't write the output: %s", strerror(errno));
	if (status == 0)
		return 0;
	fprintf(stderr, "mds-schedule: %s\n", error.text);
	return status == -EINVAL ? 2 : 1;
}
