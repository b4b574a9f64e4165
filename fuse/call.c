#include "fuse/call.h"

#include <signal.h>
#include <string.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/process.h"

/* Any signal interrupts, and C code takes EINTR for a failed open. Most waits are over long before this. */
#define INTERRUPT_GRACE (500 * MILLISECOND)
/* Nobody sends these to end a wait: they stop a job, or do nothing by default. */
#define PASSING_SIGNALS                                                                                      \
	(PROCESS_SIGNAL(SIGSTOP) | PROCESS_SIGNAL(SIGTSTP) | PROCESS_SIGNAL(SIGTTIN) |                       \
	 PROCESS_SIGNAL(SIGTTOU) | PROCESS_SIGNAL(SIGCONT) | PROCESS_SIGNAL(SIGCHLD) |                       \
	 PROCESS_SIGNAL(SIGWINCH) | PROCESS_SIGNAL(SIGURG))

/* For the kinds of request in which something follows the arguments. */
static const uint8_t argument_sizes[] = {
    [FUSE_MKNOD] = sizeof(struct fuse_mknod_in),
    [FUSE_MKDIR] = sizeof(struct fuse_mkdir_in),
    [FUSE_RENAME] = sizeof(struct fuse_rename_in),
    [FUSE_RENAME2] = sizeof(struct fuse_rename2_in),
    [FUSE_LINK] = sizeof(struct fuse_link_in),
    [FUSE_CREATE] = sizeof(struct fuse_create_in),
    [FUSE_WRITE] = sizeof(struct fuse_write_in),
    [FUSE_GETXATTR] = sizeof(struct fuse_getxattr_in),
    [FUSE_BATCH_FORGET] = sizeof(struct fuse_batch_forget_in),
};

struct call *call_new(struct front *front, const struct fuse_in_header *request, int slot)
{
	struct call *call = mem_alloc(sizeof(*call) + request->len);
	char *copy = (char *)call + offsetof(struct call, header);
	size_t arguments = request->opcode < ARRAY_SIZE(argument_sizes) ? argument_sizes[request->opcode] : 0;

	*call = (struct call){front, slot, .rest = copy + sizeof(*request) + arguments};
	list_init(&call->link);
	memcpy(copy, request, request->len);
	return call;
}

static void reply(struct call *call, int status, const void *data, size_t size)
{
	const struct front_config *config = &call->front->config;
	uint32_t opcode = call->header.opcode;
	bool wanted =
	    opcode == FUSE_INTERRUPT ? status : opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET;
	int sent = wanted ? front_send(config->fd, call->header.unique, status, NULL, 0, data, size) : 0;

	/* After a reply that the kernel has refused, the caller may still be waiting. */
	if (sent < 0 && sent != -ENOENT && front_fail(config->fd, &call->header, -EIO))
		log_line("a FUSE request of kind %u got no answer, and was failed; please report this bug",
		         opcode);
	journal_drop(config->journal, call->slot);
	bytes_release(call->result.holder);
	loop_timer_stop(config->loop, &call->interrupt);
	list_remove(&call->link);
	free(call);
}

int call_reply(struct call *call, const void *data, size_t size)
{
	reply(call, 0, data, size);
	return CALL_TAKEN;
}

void call_finish(struct call *call, int status)
{
	if (status != CALL_TAKEN)
		reply(call, status, NULL, 0);
}

void call_keep(struct call *call)
{
	if (call->slot < 0)
		call->slot = journal_keep(call->front->config.journal, &call->header);
	loop_timer_stop(call->front->config.loop, &call->interrupt);
	list_remove(&call->link);
}

void call_give_up(struct call *call, int status)
{
	if (call->op)
		engine_cancel(call->op);
	if (call->cancel)
		call->cancel(call->context);
	call_finish(call, status);
}

/* The kernel doesn't say which signal it was, and tells of no later one. */
static void grace_over(struct loop_timer *timer)
{
	struct call *call = container_of(timer, struct call, interrupt);
	struct process_status reader;

	if (process_status((pid_t)call->header.pid, &reader) < 0 ||
	    reader.pending & ~reader.blocked & ~PASSING_SIGNALS)
		call_give_up(call, -EINTR);
	else
		loop_timer_start(call->front->config.loop, timer, INTERRUPT_GRACE);
}

bool call_is_interrupted(const struct call *call)
{
	return call->slot >= 0 ? call->front->config.journal->slots[call->slot].interrupted
	                       : call->interrupt.armed;
}

int call_defer(struct call *call)
{
	call_keep(call);
	list_append(&call->front->deferred, &call->link);
	call->interrupt.fire = grace_over;
	if (call_is_interrupted(call))
		loop_timer_start(call->front->config.loop, &call->interrupt, INTERRUPT_GRACE);
	return CALL_TAKEN;
}

static void ask_again(struct loop_timer *timer)
{
	call_finish(container_of(timer, struct call, interrupt), -EAGAIN);
}

/* The journal notes it for a call that is deferred later, or by the next server. One that is found nowhere
 * may be with the thread that read it, for as long as a disk takes. -EAGAIN has the kernel tell us again, at
 * once and ahead of any request, so that answer waits. */
int call_interrupt(struct call *notice)
{
	struct front *front = notice->front;
	uint64_t unique = notice->in.interrupt.unique;
	bool noted = journal_interrupt(front->config.journal, unique);

	list_for_each (link, &front->deferred) {
		struct call *call = container_of(link, struct call, link);

		if (call->header.unique == unique) {
			loop_timer_start(front->config.loop, &call->interrupt, INTERRUPT_GRACE);
			return 0;
		}
	}
	if (noted)
		return 0;
	call_defer(notice);
	notice->interrupt.fire = ask_again;
	loop_timer_start(front->config.loop, &notice->interrupt, INTERRUPT_GRACE / 10);
	return CALL_TAKEN;
}
