#include "engine/keep.h"

#include <string.h>

#include "abi/index.h"
#include "base/mem.h"

/* Not realloc and memset: pages of these arrays that are never written cost no memory. */
static void *grown(void *old, size_t old_size, size_t size)
{
	void *array = mem_zero(size, 1);

	if (old)
		memcpy(array, old, old_size);
	free(old);
	return array;
}

void keep_grow(struct keep *k, uint32_t count)
{
	k->last_use = grown(k->last_use, k->count * sizeof(uint32_t), count * sizeof(uint32_t));
	k->uses = grown(k->uses, k->count, count);
	k->pins = grown(k->pins, k->count * sizeof(uint16_t), count * sizeof(uint16_t));
	k->count = count;
}

void keep_free(struct keep *k)
{
	free(k->last_use);
	free(k->uses);
	free(k->pins);
	*k = (struct keep){0};
}

uint32_t keep_idle(const struct keep *k, uint32_t node)
{
	return k->now - k->last_use[node];
}

uint32_t keep_mark(struct keep *k)
{
	k->now += k->now == UINT32_MAX ? 2 : 1;
	return k->now;
}

void keep_protect(struct keep *k, uint32_t object)
{
	/* It counts as in use, or a few opens of other files would make it cold. */
	k->distinct += !k->last_use[object];
	k->last_use[object] = k->now;
}

void keep_note_open(struct keep *k, uint32_t file, uint32_t object)
{
	/* Opening a sample twice in a row doesn't make the others any colder. */
	if (!k->last_use[file] || keep_idle(k, file) >= min_u64(64, k->distinct / 4))
		keep_mark(k);
	k->distinct += !k->last_use[file];
	k->last_use[file] = k->last_use[object] = k->now;
}

void keep_clear_uses(struct keep *k)
{
	memset(k->uses, 0, k->count);
	k->none_unneeded = false;
}

void keep_note_use(struct keep *k, uint32_t object)
{
	k->uses[object] += k->uses[object] < 2;
}

static uint32_t search(struct keep *k, const _Atomic uint8_t *states, uint32_t candidate, uint8_t most_uses,
                       uint64_t least_idle)
{
	for (uint32_t step = 0; step < k->count; step++) {
		uint32_t node = k->hand = k->hand + 1 < k->count ? k->hand + 1 : 0;

		if (atomic_load_explicit(&states[node], memory_order_relaxed) >= OBJECT_UNCHECKED &&
		    k->uses[node] <= most_uses && keep_idle(k, node) >= least_idle && node != candidate &&
		    !k->pins[node])
			return node;
	}
	return INDEX_NONE;
}

uint32_t keep_victim(struct keep *k, const _Atomic uint8_t *states, uint32_t candidate)
{
	uint64_t cold = 2 * (uint64_t)k->distinct + 2;
	uint32_t victim = INDEX_NONE;

	if (k->uses[candidate] >= 2 && !k->none_unneeded) {
		victim = search(k, states, candidate, 0, 0);
		k->none_unneeded = victim == INDEX_NONE;
	}
	if (victim == INDEX_NONE && k->now >= cold && (int32_t)(k->now - k->cold_after) >= 0) {
		victim = search(k, states, candidate, 0, cold);
		k->cold_after = k->now + (victim == INDEX_NONE ? k->distinct / 16 + k->count / 1024 + 1 : 0);
	}
	return victim;
}

uint32_t keep_any_victim(struct keep *k, const _Atomic uint8_t *states, uint32_t mark)
{
	uint64_t idle = (uint64_t)(k->now - mark) + 1;
	uint32_t victim = k->none_unneeded ? INDEX_NONE : search(k, states, INDEX_NONE, 0, idle);

	k->none_unneeded = victim == INDEX_NONE;
	return victim != INDEX_NONE ? victim : search(k, states, INDEX_NONE, UINT8_MAX, idle);
}
