/* A buffer that several threads can hold, and that goes with its last holder. Nobody writes to one that has
 * been shared. */
#pragma once

#include <stdatomic.h>

#include "base/mem.h"

struct bytes_header {
	_Alignas(16) atomic_uint holders;
};

/* Not cleared. The caller is its first holder. */
static inline uint8_t *bytes_new(size_t size)
{
	struct bytes_header *header = mem_alloc(sizeof(*header) + size);

	atomic_init(&header->holders, 1);
	return (uint8_t *)(header + 1);
}

/* Takes NULL. */
static inline uint8_t *bytes_retain(uint8_t *bytes)
{
	if (bytes)
		((struct bytes_header *)bytes)[-1].holders++;
	return bytes;
}

/* Takes NULL. */
static inline void bytes_release(uint8_t *bytes)
{
	if (bytes && --((struct bytes_header *)bytes)[-1].holders == 0)
		free((struct bytes_header *)bytes - 1);
}
