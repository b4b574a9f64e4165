/* What the source and the shared tier see of a job on many nodes. Prints one JSON object.
 *
 * The nodes start within a second. Each has 8 GPUs that take 1,000 samples a second each, in step with all
 * the others; keeps the first third of the dataset that it reads; and fetches ahead as the engine does. The
 * source is 30 ms away, behind one link of 10 Gbit/s, and takes 10 s to list.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "simulation.h"

#define SAMPLE_SIZE (110000 / SCALE)
#define SAMPLE_TIME (88 * MICROSECOND) /* on the link */
#define ROUND_TRIP (30 * MILLISECOND)
#define LISTING_TIME (10 * SECOND)
#define BATCH 64 /* for each node */
#define STEP (8 * MILLISECOND)
#define READ_AHEAD 1200 /* samples, which is 128 MiB */
#define DEPTH 128
#define FILL_PAUSE (500 * MILLISECOND)

struct node {
	struct source source, *layer;
	struct tier_stats stats;
	struct loop_timer timer;
	struct list fetches;
	uint8_t *cached, *arrived; /* by sample, and by place in its schedule */
	uint64_t cached_count, next, in_flight, source_reads;
};

struct fetch {
	struct source_read read;
	struct list link;
	struct node *node;
	uint64_t place;
	char path[16], data[SAMPLE_SIZE];
};

struct transfer {
	struct loop_timer timer;
	struct source_read *read;
};

static struct settings {
	uint64_t nodes, samples, epochs, seed;
	bool fill;
} settings = {.nodes = 8, .samples = 262144, .epochs = 3};

uint64_t random_state;
static struct node *nodes;
static uint32_t *order;          /* each epoch's shuffle */
static uint64_t share, position; /* the length of a node's epoch, and how far all have read */
static uint64_t link_free_at, listings, unfinished;

static void transferred(struct loop_timer *timer)
{
	AUTO_FREE struct transfer *transfer = container_of(timer, struct transfer, timer);

	strncpy(transfer->read->data, transfer->read->path, SAMPLE_SIZE);
	transfer->read->done(transfer->read, 0, NULL);
}

static void read_source(struct source *source, struct source_read *read)
{
	struct transfer *transfer = mem_new(struct transfer);

	*transfer = (struct transfer){.timer.fire = transferred, .read = read};
	container_of(source, struct node, source)->source_reads++;
	link_free_at = max_u64(link_free_at, clock_now()) + SAMPLE_TIME;
	loop_timer_start(NULL, &transfer->timer, link_free_at - clock_now() + ROUND_TRIP);
}

static void close_source(struct source *source UNUSED)
{
}

static uint64_t sample_at(const struct node *node, uint64_t place)
{
	if (settings.fill)
		return place;
	return order[place / share * settings.samples + place % share * settings.nodes +
	             (size_t)(node - nodes)];
}

static void fetch_more(struct node *node);

static void fetched(struct source_read *read, int status, const char *why UNUSED)
{
	AUTO_FREE struct fetch *fetch = container_of(read, struct fetch, read);
	struct node *node = fetch->node;

	if (status == 0 ? strcmp(fetch->data, fetch->path) != 0 : status != -EAGAIN || !read->background)
		abort();
	if (status == 0 && (settings.fill || node->cached_count < settings.samples / 3)) {
		node->cached[sample_at(node, fetch->place)] = true;
		node->cached_count++;
	}
	node->arrived[fetch->place] = true;
	node->in_flight--;
	list_remove(&fetch->link);
	fetch_more(node);
}

static void start_fetch(struct node *node, uint64_t place)
{
	struct fetch *fetch = mem_new(struct fetch);

	*fetch = (struct fetch){.node = node, .place = place};
	snprintf(fetch->path, sizeof(fetch->path), "%" PRIu64, sample_at(node, place));
	fetch->read = (struct source_read){.path = fetch->path,
	                                   .size = SAMPLE_SIZE,
	                                   .length = SAMPLE_SIZE,
	                                   .data = fetch->data,
	                                   .background = settings.fill,
	                                   .next_epoch = !settings.fill && place / share > position / share,
	                                   .deadline = UINT64_MAX,
	                                   .done = fetched};
	list_append(&node->fetches, &fetch->link);
	node->in_flight++;
	source_read(node->layer, &fetch->read);
}

static void fill_again(struct loop_timer *timer)
{
	struct node *node = container_of(timer, struct node, timer);

	node->next = 0;
	fetch_more(node);
}

/* In the fill, the first node gives up after an eighth of the dataset. */
static void fetch_more(struct node *node)
{
	uint64_t end = min_u64(position + READ_AHEAD, position - position % share + share + share / 8);
	bool gave_up = settings.fill && node == nodes && node->cached_count > settings.samples / 8;

	end = settings.fill ? settings.samples : min_u64(end, settings.epochs * share);
	for (; node->next < end && node->in_flight < DEPTH && !gave_up; node->next++) {
		if (node->cached[sample_at(node, node->next)])
			node->arrived[node->next] = true;
		else
			start_fetch(node, node->next);
	}
	if (!settings.fill || node->in_flight)
		return;
	node->timer.fire = fill_again;
	if (gave_up || node->cached_count == settings.samples)
		unfinished--;
	else
		loop_timer_start(NULL, &node->timer, FILL_PAUSE);
}

/* Whether the node has its batch. It waits for what it lacks. */
static bool has_batch(struct node *node, uint64_t end)
{
	bool whole = !memchr(node->arrived + position, false, end - position);

	list_for_each (link, &node->fetches) {
		struct fetch *fetch = container_of(link, struct fetch, link);

		if (fetch->place >= end)
			break;
		if (!fetch->read.urgent)
			source_promote(node->layer, &fetch->read);
		fetch->read.urgent = true;
	}
	return whole;
}

static void step(struct loop_timer *timer)
{
	uint64_t end = min_u64(position + BATCH, position - position % share + share);
	bool all = true;

	for (size_t i = 0; i < settings.nodes; i++)
		all &= has_batch(&nodes[i], end);
	position = all ? end : position;
	for (size_t i = 0; all && i < settings.nodes; i++)
		fetch_more(&nodes[i]);
	if (position == settings.epochs * share)
		unfinished = 0;
	else
		loop_timer_start(NULL, timer, all ? STEP : MILLISECOND);
}

static void listed(struct loop_timer *timer)
{
	tier_share_index(container_of(timer, struct node, timer)->layer, "index", strlen("index"));
	unfinished--;
}

static void index_found(void *context, int fd)
{
	struct node *node = context;

	if (fd >= 0) {
		close(fd);
		unfinished--;
		return;
	}
	listings++;
	node->timer.fire = listed;
	loop_timer_start(NULL, &node->timer, LISTING_TIME);
}

static void mount_node(struct loop_timer *timer)
{
	static const struct source_type type = {.read = read_source, .close = close_source};
	static char name[] = "source";
	struct node *node = container_of(timer, struct node, timer);

	node->source = (struct source){.type = &type, .name = name, .identity = name};
	node->layer = tier_layer(&node->source, simulated_storage(&node->stats), 0,
	                         random_below(UINT32_MAX) << 20 | (size_t)(node - nodes));
	node->cached = mem_zero(settings.samples, 1);
	node->arrived = mem_zero(settings.fill ? settings.samples : settings.epochs * share, 1);
	list_init(&node->fetches);
	tier_find_index(node->layer, 0, index_found, node);
}

static void shuffle(void)
{
	order = mem_zero(settings.epochs * settings.samples, sizeof(*order));
	for (uint32_t *epoch = order; epoch < order + settings.epochs * settings.samples;
	     epoch += settings.samples) {
		for (uint32_t i = 0; i < settings.samples; i++) {
			uint64_t other = random_below(i + 1);

			epoch[i] = epoch[other];
			epoch[other] = i;
		}
	}
}

static void run_until_finished(void)
{
	for (unfinished = settings.nodes; unfinished;)
		loop_run_once(NULL);
}

static void report(uint64_t duration)
{
	const struct storage_counts *tier = &storage_counts;
	uint64_t reads = 0, most = 0;

	for (size_t i = 0; i < settings.nodes; i++) {
		reads += nodes[i].source_reads;
		most = max_u64(most, nodes[i].source_reads);
	}
	const struct {
		const char *key;
		uint64_t value;
	} figures[] = {
	    {"milliseconds", duration / MILLISECOND},
	    {"source_listings", listings},
	    {"source_reads", reads},
	    {"most_by_one_node", most},
	    {"tier_reads", tier->reads},
	    {"table_reads", tier->table_reads},
	    {"table_bytes", tier->table_bytes},
	    {"listings", tier->listings},
	    {"names_listed", tier->names},
	    {"writes", tier->writes},
	    {"removals", tier->removals},
	    {"objects", tier->objects},
	};

	for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
		printf("%s\"%s\": %" PRIu64, i ? ", " : "{", figures[i].key, figures[i].value);
	puts("}");
}

static void simulate(void)
{
	struct loop_timer stepper = {.fire = step};

	for (size_t i = 0; i < settings.nodes; i++) {
		nodes[i].timer.fire = mount_node;
		loop_timer_start(NULL, &nodes[i].timer, random_below(SECOND));
	}
	run_until_finished();
	uint64_t began = clock_now();

	for (size_t i = 0; i < settings.nodes; i++)
		fetch_more(&nodes[i]);
	if (!settings.fill)
		loop_timer_start(NULL, &stepper, 0);
	run_until_finished();
	uint64_t duration = clock_now() - began;

	for (size_t i = 0; i < settings.nodes; i++) {
		source_close(nodes[i].layer);
		free(nodes[i].cached);
		free(nodes[i].arrived);
	}
	report(duration);
}

int main(int argc, char **argv)
{
	static const struct option_spec specs[] = {
	    OPTION("nodes", OPTION_COUNT, struct settings, nodes, "N", "in the job (8)"),
	    OPTION("samples", OPTION_COUNT, struct settings, samples, "N", "of 110 KB (262144)"),
	    OPTION("epochs", OPTION_COUNT, struct settings, epochs, "N", "to read (3)"),
	    OPTION("seed", OPTION_NUMBER, struct settings, seed, "N", "for the shuffles and the delays (0)"),
	    OPTION("fill", OPTION_FLAG, struct settings, fill, NULL, "run the background fill, and no job"),
	    {0},
	};
	struct command_line line = {.name = "many-nodes",
	                            .operands = "",
	                            .summary = "Simulate a job on many nodes with a shared cache.",
	                            .groups = (struct option_group[]){{specs, &settings}, {0}}};
	struct error error;
	int status = options_parse(&line, argc, argv, &error);

	if (status == 0 && settings.samples < settings.nodes)
		status = error_set(&error, -EINVAL, "there are more nodes than samples");
	if (status < 0)
		fprintf(stderr, "many-nodes: %s\n", error.text);
	if (status != 0)
		return status < 0 ? 2 : 0;
	random_state = settings.seed;
	share = settings.samples / settings.nodes;
	nodes = mem_zero(settings.nodes, sizeof(*nodes));
	shuffle();
	simulate();
	simulated_storage_clear();
	return 0;
}
