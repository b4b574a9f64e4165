/* The library's one lock, which guards the lazy mappings and the program's handlers for faults.
 *
 * It is held with every signal blocked, and across fork, so a signal handler or a child may take it. Its
 * holder waits for no server, and touches none of the program's memory.
 */
#pragma once

void lock_take(void);
void lock_release(void);

static inline void lock_release_at_end(const int *unused)
{
	(void)unused;
	lock_release();
}

/* Holds it to the end of the scope. */
#define LOCKED __attribute__((cleanup(lock_release_at_end), unused)) const int locked = (lock_take(), 0)
