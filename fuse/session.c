/* Reading requests so that none is lost when the server dies.
 *
 * The kernel writes each request straight into the journal's inbox. Before the next is read, it has either
 * been answered or been copied to a slot, where it stays until it is. A new server replays INIT, the slots
 * and the inbox; the kernel ignores a second answer.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/mem.h"
#include "base/process.h"
#include "fuse/state.h"
#include "fuse/xattr.h"

#define SLOTS 16384
#define MAX_REQUEST (MIB + 8 * KIB)
#define WARM_SLOTS 16 /* whose overflow keeps its memory */
#define REQUESTS_A_TURN 64
/* Any signal interrupts, and C code takes EINTR for a failed open. Most waits are over long before this. */
#define INTERRUPT_GRACE (500 * MILLISECOND)
/* Nobody sends these to end a wait: they stop a job, or do nothing by default. */
#define PASSING_SIGNALS                                                                                      \
	(PROCESS_SIGNAL(SIGSTOP) | PROCESS_SIGNAL(SIGTSTP) | PROCESS_SIGNAL(SIGTTIN) |                       \
	 PROCESS_SIGNAL(SIGTTOU) | PROCESS_SIGNAL(SIGCONT) | PROCESS_SIGNAL(SIGCHLD) |                       \
	 PROCESS_SIGNAL(SIGWINCH) | PROCESS_SIGNAL(SIGURG))

struct slot {
	_Atomic uint32_t size; /* 0: free. Set last, so that a slot is never half there */
	bool interrupted;
	_Alignas(8) char request[120];
};

struct front_journal {
	struct slot init;
	struct slot slots[SLOTS];
	uint32_t nodes_known; /* the kernel may hold wrong answers about nodes from this number on */
	int overflow_fd; /* at MAX_REQUEST times its slot, a request that the slot holds only the start of */
	int inodes_fd;
	pid_t server;
	_Atomic bool reading; /* it is, into the inbox */
	union {
		struct fuse_in_header header; /* its length is 0 while the inbox is empty */
		char bytes[MAX_REQUEST];
	} inbox;
	uint8_t opened[]; /* a bit for each node; untouched pages cost nothing */
};

struct forgetting {
	struct loop_job job;
	struct front *front;
	struct index index;
	uint32_t first_new;
	void (*done)(void *context);
	void *context;
};

struct front_journal *front_journal_new(uint32_t max_nodes)
{
	struct front_journal *journal =
	    mmap(NULL, sizeof(struct front_journal) + divide_up(max_nodes, 8), PROT_READ | PROT_WRITE,
	         MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (journal == MAP_FAILED)
		return NULL;
	journal->overflow_fd = memfd_create("mdsfs-requests", MFD_CLOEXEC);
	journal->inodes_fd = memfd_create("mdsfs-inodes", MFD_CLOEXEC);
	return journal;
}

bool front_was_opened(const struct front *front, uint32_t node)
{
	return front->config.journal->opened[node / 8] >> node % 8 & 1;
}

void front_note_opened(struct front *front, uint32_t node)
{
	front->config.journal->opened[node / 8] |= (uint8_t)(1 << node % 8);
}

static void fill_slot(struct slot *slot, const void *request, size_t size)
{
	memcpy(slot->request, request, min_u64(size, sizeof(slot->request)));
	slot->interrupted = false;
	atomic_store_explicit(&slot->size, (uint32_t)size, memory_order_release);
}

static int take_slot(struct front *front)
{
	struct slot *slots = front->config.journal->slots;

	if (front->slot >= 0)
		return front->slot;
	for (unsigned tried = 0; tried < SLOTS; tried++) {
		unsigned slot = (front->next_slot + tried) % SLOTS;

		if (!slots[slot].size) {
			if (front->request_size > sizeof(slots->request) &&
			    file_write_at(front->config.journal->overflow_fd, front->request,
			                  front->request_size, slot * MAX_REQUEST) < 0)
				return -1;
			fill_slot(&slots[slot], front->request, front->request_size);
			front->next_slot = slot;
			return (int)slot;
		}
	}
	return -1;
}

struct waiting *waiting_new(fuse_req_t request, size_t size)
{
	struct waiting *waiting = mem_alloc(sizeof(*waiting));

	*waiting = (struct waiting){
	    .front = fuse_req_userdata(request), .request = request, .size = size, .slot = -1};
	list_init(&waiting->link);
	return waiting;
}

void waiting_end(struct waiting *waiting)
{
	struct front *front = waiting->front;

	if (waiting->slot >= 0) {
		struct slot *slot = &front->config.journal->slots[waiting->slot];

		if (atomic_exchange(&slot->size, 0) > sizeof(slot->request) && waiting->slot >= WARM_SLOTS)
			fallocate(front->config.journal->overflow_fd,
			          FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			          waiting->slot * (off_t)MAX_REQUEST, MAX_REQUEST);
		front->next_slot = (unsigned)min_u64(front->next_slot, (uint64_t)waiting->slot);
	}
	loop_timer_stop(front->config.loop, &waiting->interrupt);
	list_remove(&waiting->link);
	free(waiting);
}

static void give_up(struct waiting *waiting, int error)
{
	if (waiting->op)
		engine_cancel(waiting->op);
	if (waiting->query)
		xattr_cancel(waiting->query);
	if (waiting->cancel)
		waiting->cancel(waiting->context);
	fuse_reply_err(waiting->request, error);
	waiting_end(waiting);
}

/* The kernel doesn't say which signal it was, and tells of no later one. */
static void grace_over(struct loop_timer *timer)
{
	struct waiting *waiting = container_of(timer, struct waiting, interrupt);
	struct process_status reader;

	if (process_status(fuse_req_ctx(waiting->request)->pid, &reader) < 0 ||
	    reader.pending & ~reader.blocked & ~PASSING_SIGNALS)
		give_up(waiting, EINTR);
	else
		loop_timer_start(waiting->front->config.loop, timer, INTERRUPT_GRACE);
}

static void interrupted(fuse_req_t request UNUSED, void *context)
{
	struct waiting *waiting = context;

	if (waiting->slot >= 0)
		waiting->front->config.journal->slots[waiting->slot].interrupted = true;
	waiting->interrupt.fire = grace_over;
	loop_timer_start(waiting->front->config.loop, &waiting->interrupt, INTERRUPT_GRACE);
}

void waiting_keep(struct waiting *waiting)
{
	struct front *front = waiting->front;

	if (waiting->kept) {
		fuse_req_interrupt_func(waiting->request, NULL, NULL);
		loop_timer_stop(front->config.loop, &waiting->interrupt);
		list_remove(&waiting->link);
		return;
	}
	waiting->kept = front->deferred = true;
	waiting->slot = take_slot(front);
}

void waiting_defer(struct waiting *waiting)
{
	struct front *front = waiting->front;

	waiting_keep(waiting);
	list_append(&front->waiting, &waiting->link);
	fuse_req_interrupt_func(waiting->request, interrupted, waiting);
	if (waiting->slot >= 0 && front->config.journal->slots[waiting->slot].interrupted)
		interrupted(waiting->request, waiting);
}

static void handle(struct front *front, void *request, size_t size, int slot)
{
	front->request = request;
	front->request_size = size;
	front->slot = slot;
	front->deferred = false;
	fuse_session_process_buf(front->session, &(struct fuse_buf){.size = size, .mem = request});
}

static void handle_inbox(struct front *front)
{
	struct front_journal *journal = front->config.journal;
	struct fuse_in_header *header = &journal->inbox.header;

	if (header->opcode == FUSE_INIT)
		fill_slot(&journal->init, header, min_u64(header->len, sizeof(journal->init.request)));
	handle(front, header, header->len, -1);
	header->len = 0;
}

static bool fill_inbox(struct front_journal *journal, int fd)
{
	journal->reading = true;
	ssize_t size = read(fd, journal->inbox.bytes, sizeof(journal->inbox.bytes));
	journal->reading = false;
	return size > 0;
}

/* That read may wait for a page of the inbox, but never for an answer from us. */
bool front_is_reading(const struct front_journal *journal, pid_t server)
{
	struct process_status loop;

	return journal && journal->server == server && journal->reading &&
	       process_status(server, &loop) == 0 && loop.state != 'Z';
}

static void fail_request(int fd, const void *request)
{
	struct fuse_out_header answer = {sizeof(answer), -ENOTCONN,
	                                 ((const struct fuse_in_header *)request)->unique};

	file_write(fd, &answer, sizeof(answer));
}

void front_abandon(struct front_journal *journal, int fd)
{
	for (int i = 0; i < SLOTS; i++)
		if (journal->slots[i].size)
			fail_request(fd, journal->slots[i].request);
	fcntl(fd, F_SETFL, O_NONBLOCK);
	for (int i = 0; i < SLOTS && (journal->inbox.header.len || fill_inbox(journal, fd)); i++) {
		fail_request(fd, &journal->inbox.header);
		journal->inbox.header.len = 0;
	}
}

static void take_requests(void *context, unsigned events UNUSED)
{
	struct front *front = context;
	struct front_journal *journal = front->config.journal;

	for (int i = 0; i < REQUESTS_A_TURN; i++) {
		if (fill_inbox(journal, front->config.fd)) {
			handle_inbox(front);
			continue;
		}
		if (errno == ENODEV || errno == ECONNABORTED) {
			loop_watch_remove(front->watch);
			front->watch = NULL;
			front->config.ended(front->config.context);
		}
		return;
	}
}

static void replay_slot(struct front *front, int number)
{
	struct slot *slot = &front->config.journal->slots[number];
	AUTO_FREE void *whole = slot->size > sizeof(slot->request) ? mem_zero(1, slot->size) : NULL;

	if (whole)
		file_read_at(front->config.journal->overflow_fd, whole, slot->size,
		             (uint64_t)number * MAX_REQUEST);
	handle(front, whole ? whole : slot->request, slot->size, number);
	if (!front->deferred)
		slot->size = 0;
}

static void replay(struct front *front)
{
	struct front_journal *journal = front->config.journal;
	const struct fuse_in_header *inbox = &journal->inbox.header;
	bool inbox_due = inbox->len != 0;

	journal->reading = false;
	journal->server = getpid();
	if (journal->init.size && !(inbox_due && inbox->opcode == FUSE_INIT))
		handle(front, journal->init.request, journal->init.size, -1);
	for (int i = 0; i < SLOTS && journal->init.size; i++) {
		struct slot *slot = &journal->slots[i];

		if (!slot->size)
			continue;
		inbox_due &= ((const struct fuse_in_header *)slot->request)->unique != inbox->unique;
		replay_slot(front, i);
	}
	if (inbox_due)
		handle_inbox(front);
	journal->inbox.header.len = 0;
}

int front_start(const struct front_config *config, struct front **out, struct error *error)
{
	struct front *front = mem_new(struct front);
	char *argv[] = {"mdsfs", NULL}, path[32];
	struct fuse_args arguments = FUSE_ARGS_INIT(1, argv);

	*front = (struct front){.config = *config, .uid = geteuid(), .gid = getegid()};
	list_init(&front->waiting);
	struct fuse_lowlevel_ops operations = config->layer ? writable_operations() : front_operations;
	front->session = fuse_session_new(&arguments, &operations, sizeof(operations), front);
	fuse_opt_free_args(&arguments);
	front->config.fd = fcntl(config->fd, F_DUPFD_CLOEXEC, 0); /* the session closes this one */
	snprintf(path, sizeof(path), "/dev/fd/%d", front->config.fd);
	if (!front->session || fcntl(front->config.fd, F_SETFL, O_NONBLOCK) < 0 ||
	    fuse_session_mount(front->session, path) < 0) {
		free(front);
		return error_set(error, -EIO, "can't take over the FUSE descriptor");
	}
	if (!config->journal->nodes_known)
		config->journal->nodes_known = engine_index(config->engine)->count;
	if (config->layer)
		front->writable = writable_new(front, config->journal->inodes_fd);
	front->replaying = true;
	replay(front);
	front->replaying = false;
	front->watch = loop_watch_add(config->loop, front->config.fd, POLLIN, take_requests, front);
	*out = front;
	return 0;
}

void front_stop(struct front *front)
{
	if (!front)
		return;
	loop_watch_remove(front->watch);
	if (front->writable)
		writable_drain(front->writable);
	list_for_each (link, &front->waiting)
		give_up(container_of(link, struct waiting, link), ENOTCONN);
	if (front->writable)
		writable_free(front->writable);
	fuse_session_destroy(front->session);
	free(front);
}

static void tell_kernel_to_forget(const struct forgetting *forgetting)
{
	struct fuse_session *session = forgetting->front->session;
	const struct index *index = &forgetting->index;
	char name[INDEX_MAX_NAME + 1];

	for (uint32_t node = 0; node < index->count; node++) {
		const struct index_node *record = &index->nodes[node];

		if (record->kind == INDEX_FOLDER)
			fuse_lowlevel_notify_inval_inode(session, inode_of(node), 0, 0);
		if (node == INDEX_ROOT || !record->name_length ||
		    (node < forgetting->first_new && !(record->flags & INDEX_UNLISTED)))
			continue;
		memcpy(name, index_name(index, node), record->name_length);
		name[record->name_length] = '\0';
		fuse_lowlevel_notify_inval_entry(session, inode_of(record->parent), name,
		                                 record->name_length);
	}
}

/* The kernel waits, and may not be killable, for folders that are locked by lookups, which the loop answers.
 * So this is a process of its own: as a thread it could keep a killed server from ending, and with that the
 * next one from answering. */
static void forget_run(struct loop_job *job)
{
	struct forgetting *forgetting = container_of(job, struct forgetting, job);
	unsigned kept = (unsigned)forgetting->front->config.fd;
	pid_t child = fork();

	if (child == 0) {
		syscall(SYS_close_range, 0, kept - 1, 0);
		syscall(SYS_close_range, kept + 1, ~0U, 0);
	}
	if (child <= 0)
		tell_kernel_to_forget(forgetting);
	if (child == 0)
		_exit(0);
	while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
		continue;
}

static void forget_done(struct loop_job *job)
{
	struct forgetting *forgetting = container_of(job, struct forgetting, job);

	forgetting->front->config.journal->nodes_known =
	    (uint32_t)max_u64(forgetting->first_new, forgetting->index.count);
	index_unmap(&forgetting->index);
	forgetting->done(forgetting->context);
	free(forgetting);
}

void front_forget(struct front *front, int index_fd, void (*done)(void *context), void *context)
{
	struct forgetting *forgetting = mem_alloc(sizeof(*forgetting));

	*forgetting = (struct forgetting){.job = {.run = forget_run, .done = forget_done},
	                                  .front = front,
	                                  .first_new = front->config.journal->nodes_known,
	                                  .done = done,
	                                  .context = context};
	index_map(&forgetting->index, index_fd);
	loop_work(front->config.loop, &forgetting->job);
}
