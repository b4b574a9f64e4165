#include "abi/blocks.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define NODE 7
#define COPY 99
#define FIRST_WORD 3
#define COUNT 640

static struct blocks blocks;

static void show(bool verified[COUNT], unsigned *seed)
{
	struct blocks_slot *slot = blocks_find(&blocks, NODE);
	int mean_run = 1 + rand_r(seed) % 200;
	bool state = rand_r(seed) % 2;

	slot->node = NODE;
	slot->first_word = FIRST_WORD;
	slot->copy = COPY;
	for (unsigned block = 0; block < COUNT; block++) {
		_Atomic uint64_t *word = &blocks.words[FIRST_WORD + block / 64];

		verified[block] = state ^= rand_r(seed) % mean_run == 0;
		*word = (block % 64 ? *word : 0) | (uint64_t)state << block % 64;
	}
}

Test(blocks, a_run_takes_in_every_verified_neighbour_and_no_hole)
{
	unsigned seed = 1;
	bool verified[COUNT];

	for (int round = 0; round < 2000; round++) {
		uint64_t block = (uint64_t)rand_r(&seed) % COUNT, first = block, end = block;
		struct blocks_run run = {(uint64_t)rand_r(&seed) % (block + 1),
		                         block + 1 + (uint64_t)rand_r(&seed) % (COUNT - block)};

		show(verified, &seed);
		while (first > run.first && verified[first - 1])
			first--;
		while (end < run.end && verified[end])
			end++;
		cr_assert_eq(blocks_verified_run(&blocks, NODE, block, &run), verified[block] ? COPY : 0);
		cr_assert(!verified[block] || (run.first == first && run.end == end));
	}
}

Test(blocks, nothing_is_verified_of_another_node_or_while_a_slot_changes)
{
	struct blocks_run run = {0, 64};

	*blocks_find(&blocks, NODE) = (struct blocks_slot){NODE, FIRST_WORD, COPY};
	blocks.words[FIRST_WORD] = UINT64_MAX;
	cr_assert_eq(blocks_verified_run(&blocks, NODE, 5, &run), COPY);
	cr_assert_eq(blocks_verified_run(&blocks, NODE + 1, 5, &run), 0);
	blocks.serial++;
	cr_assert_eq(blocks_verified_run(&blocks, NODE, 5, &run), 0);
}
