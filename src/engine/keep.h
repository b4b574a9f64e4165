/* What a full cache gives up. No I/O.
 *
 * Under a fresh shuffle each epoch nothing beats keeping a fixed set, and LRU does far worse. So what is
 * cached stays, and a newcomer is read from memory without touching the disk, unless a cached object is
 *  - unneeded: in no schedule for this epoch or the next, while the newcomer comes up again; or
 *  - cold: unopened for twice as many opens as there are files in use, which no shuffle of them can cause.
 */
#pragma once

#include "abi/shared.h"

struct keep {
	uint32_t count;
	uint32_t *last_use; /* the value of `now` at each node's last open; 0: never */
	uint8_t *uses;      /* how often the schedules name it, up to 2 */
	uint16_t *pins;     /* an object with any is never given up */
	uint32_t now;       /* counts opens, and wraps */
	uint32_t distinct;  /* files opened or protected so far */
	uint32_t hand;
	/* After a fruitless search, when the next is worth its time. */
	uint32_t cold_after;
	bool none_unneeded;
};

/* Zeroed is empty. */
void keep_grow(struct keep *k, uint32_t count);
void keep_free(struct keep *k);

/* `object` is what the cache holds for `file`: itself, or its archive. */
void keep_note_open(struct keep *k, uint32_t file, uint32_t object);
/* Opens since this node's last; all of them if it had none. */
uint32_t keep_idle(const struct keep *k, uint32_t node);

void keep_clear_uses(struct keep *k);
void keep_note_use(struct keep *k, uint32_t object);

/* A cached object that should make way for `candidate`, or INDEX_NONE. */
uint32_t keep_victim(struct keep *k, const _Atomic uint8_t *states, uint32_t candidate);

/* For when room must be made. keep_mark returns a moment; keep_any_victim gives an object that was neither
 * opened nor passed to keep_protect since then, and prefers the unneeded. */
uint32_t keep_mark(struct keep *k);
void keep_protect(struct keep *k, uint32_t object);
uint32_t keep_any_victim(struct keep *k, const _Atomic uint8_t *states, uint32_t mark);
