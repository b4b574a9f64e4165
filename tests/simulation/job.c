#include "base/mem.h"
#include "tests/simulation/simulation.h"
#include "tests/unit/engine/flat.h"

#define MAX_WORKERS 16
#define PREFETCH_FACTOR 2
/* From publishing the schedules to the first open, as starting the workers takes. */
#define START_TIME (100 * MILLISECOND)

struct worker {
	struct rank *rank;
	struct loop_timer timer;
	uint64_t batch, sample; /* under way */
	struct extent extent;
	bool idle;
};

struct rank {
	struct job *job;
	struct node *node;
	unsigned number;
	uint32_t *order; /* all its epochs */
	struct schedule *schedule;
	uint64_t per_epoch, batches, trained, finished_at;
	struct loop_timer step;
	struct worker workers[MAX_WORKERS];
};

static uint64_t sample_count(const struct job *job)
{
	return job->nodes->files * (job->row ? job->nodes->file_size / job->row : 1);
}

static struct extent extent_of(const struct rank *rank, uint64_t place)
{
	uint64_t sample = rank->order[place] - 1, row = rank->job->row;
	uint64_t rows = row ? rank->node->file_size / row : 1;

	return (struct extent){(uint32_t)(1 + sample / rows), sample % rows * row, row};
}

static void wake_workers(struct rank *rank)
{
	const struct job *job = rank->job;
	uint64_t end = min_u64(rank->batches, rank->trained + (uint64_t)PREFETCH_FACTOR * job->workers);
	uint64_t epoch = max_u64(rank->per_epoch / job->batch, 1);

	if (job->in_step)
		end = min_u64(end, (job->steps / job->node_count / job->ranks / epoch + 1) * epoch);
	for (struct worker *worker = rank->workers; worker < rank->workers + rank->job->workers; worker++) {
		if (worker->idle && worker->batch < end) {
			worker->idle = false;
			loop_timer_start(simulation_loop(), &worker->timer, 1);
		}
	}
}

static void train_if_ready(struct rank *rank)
{
	const struct job *job = rank->job;
	bool ahead = job->in_step && rank->trained * job->node_count * job->ranks > job->steps;

	if (!rank->step.armed && !ahead && rank->trained < rank->batches &&
	    rank->workers[rank->trained % rank->job->workers].batch > rank->trained) {
		rank->trained++;
		if (rank->schedule && rank->job->row)
			rank->schedule->consumed =
			    rank->trained * rank->job->batch +
			    divide_up(rank->trained * rank->job->batch, rank->per_epoch);
		loop_timer_start(simulation_loop(), &rank->step, rank->job->step);
	}
	wake_workers(rank);
}

static void step_done(struct loop_timer *timer)
{
	struct rank *rank = container_of(timer, struct rank, step);
	struct job *job = rank->job;

	rank->finished_at = rank->trained == rank->batches ? clock_now() : 0;
	job->peak_memory = max_u64(job->peak_memory, metrics_values(rank->node->metrics)->staged_bytes);
	train_if_ready(rank);

	unsigned world = job->node_count * job->ranks;
	if (++job->steps % world == 0 && job->in_step)
		for (unsigned i = 0; i < world; i++)
			train_if_ready(rank - rank->number + i);
}

static void sample_came(void *context, const struct engine_result *result)
{
	struct worker *worker = context;
	const struct job *job = worker->rank->job;

	if (result->status < 0)
		abort();
	node_check(worker->rank->node, worker->extent, result);
	/* Decoding keeps the workers a quarter busy. */
	loop_timer_start(simulation_loop(), &worker->timer, job->step * job->workers / job->batch / 4);
}

static void work(struct loop_timer *timer)
{
	struct worker *worker = container_of(timer, struct worker, timer);
	struct rank *rank = worker->rank;
	struct job *job = rank->job;
	struct engine *engine = rank->node->engine;
	uint32_t reader = 100 + rank->number % job->ranks * MAX_WORKERS + (uint32_t)(worker - rank->workers);

	if (worker->sample == job->batch) {
		worker->sample = 0;
		worker->batch += job->workers;
		worker->idle = true;
		train_if_ready(rank);
		return;
	}
	struct extent extent = worker->extent =
	    extent_of(rank, worker->batch * job->batch + worker->sample++);
	job->samples++;
	if (job->row) {
		job->waits +=
		    engine_at_hand(engine, extent.node, extent.offset, extent.length) < extent.length;
		engine_read(engine, extent.node, reader, extent.offset, extent.length, sample_came, worker);
	} else {
		job->waits += engine_open(engine, extent.node, reader, false, sample_came, worker) != NULL;
		engine_release(engine, extent.node);
	}
}

static void publish(struct rank *rank)
{
	const struct job *job = rank->job;
	uint64_t length = 0;

	rank->schedule =
	    node_publish(rank->node, rank->number, job->row ? SCHEDULE_VERSION_RANGES : SCHEDULE_VERSION,
	                 job->epochs * (rank->per_epoch + 1));
	for (uint64_t place = 0; place < job->epochs * rank->per_epoch; place++) {
		struct extent extent = extent_of(rank, place);
		uint32_t epoch = (uint32_t)(place / rank->per_epoch);
		bool first = place % rank->per_epoch == 0;

		if (first && job->row)
			schedule_ranges(rank->schedule)[length++] = (struct schedule_range){.offset = epoch};
		else if (first)
			rank->schedule->entries[length++] = SCHEDULE_EPOCH | epoch;
		if (job->row)
			schedule_ranges(rank->schedule)[length++] =
			    (struct schedule_range){extent.offset, (uint32_t)extent.length, extent.node};
		else
			rank->schedule->entries[length++] = extent.node;
	}
	rank->schedule->published = length;
}

static void deal_out(struct job *job, struct rank *ranks, unsigned world)
{
	uint32_t samples = (uint32_t)sample_count(job);
	uint64_t per_epoch = (job->limit ? job->limit : samples) / world / job->batch * job->batch;
	AUTO_FREE uint32_t *shuffle = mem_zero(samples, sizeof(*shuffle));

	for (unsigned i = 0; i < world; i++)
		ranks[i] = (struct rank){job,
		                         &job->nodes[i / job->ranks],
		                         i,
		                         mem_zero(job->epochs * per_epoch, sizeof(uint32_t)),
		                         NULL,
		                         per_epoch,
		                         job->epochs * per_epoch / job->batch,
		                         .step.fire = step_done};
	for (unsigned epoch = 0; epoch < job->epochs; epoch++) {
		flat_shuffle(shuffle, samples, job->seed++ + 1);
		for (uint64_t i = 0; i < per_epoch * world; i++)
			ranks[i % world].order[epoch * per_epoch + i / world] = shuffle[i];
	}
}

void job_run(struct job *job)
{
	unsigned world = job->node_count * job->ranks;
	AUTO_FREE struct rank *ranks = mem_zero(world, sizeof(*ranks));

	job->steps = 0;
	deal_out(job, ranks, world);
	for (struct rank *rank = ranks; rank < ranks + world && !job->unscheduled; rank++)
		publish(rank);
	simulation_run(START_TIME);
	uint64_t start = clock_now();
	for (struct rank *rank = ranks; rank < ranks + world; rank++) {
		for (unsigned i = 0; i < job->workers; i++)
			rank->workers[i] =
			    (struct worker){rank, .timer.fire = work, .batch = i, .idle = true};
		wake_workers(rank);
	}
	job->speed = 1;
	for (struct rank *rank = ranks; rank < ranks + world; rank++) {
		while (!rank->finished_at)
			loop_run_once(simulation_loop());
		uint64_t ideal = rank->batches * job->step + job->step * job->workers / 4;
		double speed = (double)ideal / (double)(rank->finished_at - start);
		job->speed = speed < job->speed ? speed : job->speed;
		free(rank->order);
	}
}
