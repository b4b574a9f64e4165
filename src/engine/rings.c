#include "engine/rings.h"

#define POLL (4 * MILLISECOND)
#define AWAKE_FOR (500 * MILLISECOND)
#define MAX_STUCK (50 * MILLISECOND)

/* An entry isn't written yet: its writer is between two instructions, or was killed there. */
static bool should_wait(uint64_t *stuck_since, bool written, bool crowded, uint64_t now)
{
	if (!written && !crowded) {
		*stuck_since = *stuck_since ? *stuck_since : now;
		if (now - *stuck_since < MAX_STUCK)
			return true;
	}
	*stuck_since = 0;
	return false;
}

static void drain_opens(struct rings *r, uint64_t now)
{
	struct shared *shared = r->c->shared;
	uint64_t head = atomic_load(&shared->ring_head);

	if (head - shared->ring_tail > UINT32_MAX)
		shared->ring_tail = head; /* a stray write, not a backlog */
	for (; shared->ring_tail != head; shared->ring_tail++) {
		uint64_t entry = atomic_load_explicit(&shared->ring[shared->ring_tail % SHARED_RING_SIZE],
		                                      memory_order_acquire);
		bool written = entry >> 52 == shared_ring_lap(shared->ring_tail);

		if (should_wait(&r->opens_stuck_since, written,
		                head - shared->ring_tail >= SHARED_RING_SIZE / 2, now))
			return;
		request_note_open(r->requests, written ? entry & (INDEX_MAX_NODES - 1) : INDEX_NONE,
		                  written ? entry >> 30 & 0x3fffff : 0, now);
	}
}

static void drain_reads(struct rings *r, uint64_t now)
{
	struct reads_ring *ring = &r->c->shared->reads;
	uint64_t head = ring->head;

	if (head - ring->tail > READS_RING_SIZE)
		ring->tail = head - READS_RING_SIZE;
	for (; ring->tail != head; ring->tail++) {
		const struct reads_entry *entry = &ring->entries[ring->tail % READS_RING_SIZE];
		bool written = entry->position == ring->tail + 1;

		if (should_wait(&r->reads_stuck_since, written, head - ring->tail >= READS_RING_SIZE / 2,
		                now))
			return;
		if (written)
			request_note_read(r->requests,
			                  (struct extent){entry->node, entry->offset, entry->length},
			                  entry->reader, now);
	}
}

static bool are_empty(const struct shared *shared)
{
	return shared->ring_head == shared->ring_tail && shared->reads.head == shared->reads.tail;
}

void rings_drain(struct rings *r)
{
	if (are_empty(r->c->shared))
		return;
	r->active_at = clock_now();
	drain_opens(r, r->active_at);
	drain_reads(r, r->active_at);
	r->c->active(r->c);
}

static void poll_rings(struct loop_timer *timer)
{
	struct rings *r = container_of(timer, struct rings, timer);
	struct shared *shared = r->c->shared;

	rings_drain(r);
	if (clock_now() - r->active_at > AWAKE_FOR) {
		shared->ring_asleep = shared->reads.asleep = true;
		if (are_empty(shared))
			return;
	}
	loop_timer_start(r->c->loop, timer, POLL);
}

void rings_wake(struct rings *r)
{
	r->active_at = clock_now();
	r->c->shared->ring_asleep = r->c->shared->reads.asleep = false;
	r->timer.fire = poll_rings;
	poll_rings(&r->timer);
}

static void woken(struct loop_job *job)
{
	struct rings *r = container_of(job, struct rings, wake);

	r->posted = false;
	if (r->c->closing)
		return;
	rings_wake(r);
	r->c->progressed(r->c);
}

void rings_wake_soon(struct rings *r)
{
	if (atomic_exchange(&r->posted, true))
		return;
	r->wake.done = woken;
	loop_post(r->c->loop, &r->wake);
}

void rings_stop(struct rings *r)
{
	loop_timer_stop(r->c->loop, &r->timer);
}
