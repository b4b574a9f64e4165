/* Tells a signal sent to the whole job from one sent to the launcher alone, which the kernel doesn't.
 *
 * The witness is an idle child in our process group, with our signals blocked, so whatever is sent to the job
 * stays pending in it. It is cat, not a copy of us, so that nobody who picks the launcher by name hits it
 * too. Without cat it sees nothing, and every signal is passed on.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct witness {
	pid_t pid;     /* 0 if there is none */
	int input;     /* it ends when this is closed, however we die */
	uint64_t seen; /* by earlier ones, and not yet asked about; signal 1 is bit 0 */
};

/* Call with the signals blocked. */
void witness_start(struct witness *witness);
void witness_stop(struct witness *witness);
/* For a new child, with the signals still blocked: gives it those that the job got before it existed. */
void witness_catch_up(const struct witness *witness);
/* Whether it got this signal too. Each counts once. May wait a moment. */
bool witness_saw(struct witness *witness, int number);
/* Call now and then, so that a signal which missed the launcher isn't taken for a later one. */
void witness_forget_old(struct witness *witness);
