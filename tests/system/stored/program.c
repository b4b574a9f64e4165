/* program DIR: a program of the first release's time. It calls every function that libmds then had, and reads
 * DIR in the order that it publishes. What it prints is recorded, so it is never changed. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "libmds/mds.h"

#define MAX_SAMPLES 64

static void check(int failed)
{
	if (failed) {
		fprintf(stderr, "%s\n", mds_error());
		exit(1);
	}
}

static void read_file(struct mds_folder *folder, uint32_t number)
{
	char path[4096];

	check(mds_path(folder, number, path, sizeof(path)));
	check(mds_lookup(folder, path) != number);
	FILE *file = fopen(path, "r");
	printf("%s starts with %d\n", path, file ? fgetc(file) : -2);
	if (file)
		fclose(file);
}

int main(int argc, char **argv)
{
	struct mds_schedule_options options = {"program", "an old program", 1, 2, 0, 1000};
	uint32_t order[MAX_SAMPLES], files[MAX_SAMPLES];
	struct mds_schedule *schedule;
	struct mds_samples *samples;
	struct mds_folder *folder;

	if (argc != 2 || chdir(argv[1]) < 0)
		return 2;
	check(mds_open(&folder, argv[1], 0));
	check(!mds_mount_point(folder) || mds_generation(folder) != mds_generation(folder));
	check(mds_samples_list(&samples, folder, ".jpg"));
	check(samples->count > MAX_SAMPLES);
	for (size_t i = 0; i < samples->count; i++)
		printf("%s is a %s\n", samples->paths + samples->offsets[i],
		       samples->classes[samples->labels[i]]);
	check(mds_randperm(order, MAX_SAMPLES, 7));
	printf("%zu classes; randperm gives %u, %u\n", samples->class_count, order[0], order[1]);

	struct mds_sampler sampler = {samples->count, 3, options.rank, options.world_size, MDS_DROP_LAST};
	size_t length = mds_sampler_length(&sampler);

	check(mds_sampler_order(&sampler, 5, order));
	for (size_t i = 0; i < length; i++)
		files[i] = samples->files[order[i]];
	check(mds_withdraw(folder, options.rank, options.publisher));
	check(mds_schedule_create(&schedule, folder, &options));
	check(mds_schedule_epoch(schedule, 5));
	check(mds_schedule_append(schedule, files, length));
	mds_schedule_finish(schedule);
	check(mds_schedule_publish(schedule));
	for (size_t i = 0; i < length; i++)
		read_file(folder, files[i]);
	for (int tries = 0; tries < 3000 && mds_schedule_position(schedule) < mds_schedule_length(schedule);
	     tries++)
		usleep(10000);
	printf("at %" PRIu64 " of %" PRIu64 "\n", mds_schedule_position(schedule),
	       mds_schedule_length(schedule));
	mds_report_batches(folder, options.rank, 1, 1000, 2000);
	mds_schedule_free(schedule);
	mds_samples_free(samples);
	mds_close(folder);
	return 0;
}
