/* Answers for the front ends' threads, from shared memory and the cache alone, as the preload library gives
 * them. The loop hears of them through the rings. engine.h says what each call does. Part of the request
 * module. */
#pragma once

#include "engine/rings.h"

bool direct_open(struct rings *r, uint32_t node, uint32_t reader, void *out);
ssize_t direct_read(struct rings *r, struct extent extent, uint32_t reader, void *out);
void direct_release(struct rings *r, uint32_t node);
