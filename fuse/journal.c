#include "fuse/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/process.h"

#define WARM_SLOTS 16 /* whose overflow keeps its memory */

#define each_inbox(inbox, journal)                                                                           \
	for (struct inbox *inbox = (struct inbox *)(journal)->inboxes;                                       \
	     inbox < (journal)->inboxes + (journal)->inbox_count; inbox++)

struct front_journal *front_journal_new(uint32_t max_nodes, unsigned threads)
{
	size_t size = sizeof(struct front_journal) + threads * sizeof(struct inbox);
	struct front_journal *journal = mmap(NULL, size + max_nodes / 4 + 1, PROT_READ | PROT_WRITE,
	                                     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (journal == MAP_FAILED)
		return NULL;
	journal->inbox_count = threads;
	journal->marks = (_Atomic uint8_t *)journal + size;
	journal->overflow_fd = memfd_create("mdsfs-requests", MFD_CLOEXEC);
	journal->inodes_fd = memfd_create("mdsfs-inodes", MFD_CLOEXEC);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, journal->holds_sockets) < 0)
		return NULL;
	return journal;
}

void journal_own(struct inbox *inbox)
{
	inbox->reading = false;
	inbox->server = getpid();
	inbox->thread = (pid_t)syscall(SYS_gettid);
}

bool journal_read(struct inbox *inbox, int fd)
{
	inbox->reading = true;
	ssize_t size = read(fd, inbox->bytes, sizeof(inbox->bytes));
	inbox->reading = false;
	return size > 0;
}

/* Such a read may wait for a page of the inbox, but never for an answer from us. */
bool front_is_reading(const struct front_journal *journal, pid_t server)
{
	struct process_status thread;

	if (!journal)
		return false;
	each_inbox (inbox, journal)
		if (inbox->server == server && inbox->reading &&
		    process_status(inbox->thread, &thread) == 0 && thread.process == server &&
		    thread.state != 'Z')
			return true;
	return false;
}

int journal_keep(struct front_journal *journal, const struct fuse_in_header *request)
{
	uint32_t size = request->len;

	for (unsigned tried = 0, first = journal->next_slot; tried < JOURNAL_SLOTS; tried++) {
		unsigned number = (first + tried) % JOURNAL_SLOTS;
		struct slot *slot = &journal->slots[number];

		if (slot->taken || atomic_exchange(&slot->taken, true))
			continue;
		if (size > sizeof(slot->bytes) &&
		    file_write_at(journal->overflow_fd, request, size, number * JOURNAL_MAX_REQUEST) < 0) {
			slot->taken = false;
			return -1;
		}
		memcpy(slot->bytes, request, min_u64(size, sizeof(slot->bytes)));
		slot->interrupted = false;
		slot->unique = request->unique;
		atomic_store_explicit(&slot->size, size, memory_order_release);
		journal->next_slot = number;
		return (int)number;
	}
	return -1;
}

void journal_drop(struct front_journal *journal, int number)
{
	if (number < 0)
		return;
	struct slot *slot = &journal->slots[number];

	if (atomic_exchange(&slot->size, 0) > sizeof(slot->bytes) && number >= WARM_SLOTS)
		fallocate(journal->overflow_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		          number * (off_t)JOURNAL_MAX_REQUEST, JOURNAL_MAX_REQUEST);
	slot->taken = false;
	if ((unsigned)number < journal->next_slot)
		journal->next_slot = (unsigned)number;
}

bool journal_interrupt(struct front_journal *journal, uint64_t unique)
{
	for (struct slot *slot = journal->slots; slot < journal->slots + JOURNAL_SLOTS; slot++)
		if (slot->size && slot->unique == unique) {
			slot->interrupted = true;
			return true;
		}
	return false;
}

void journal_replay(struct front_journal *journal,
                    void (*handle)(void *context, const struct fuse_in_header *request, int slot),
                    void *context)
{
	for (int i = 0; i < JOURNAL_SLOTS; i++) {
		struct slot *slot = &journal->slots[i];
		size_t size = slot->size;
		AUTO_FREE void *whole = size > sizeof(slot->bytes) ? mem_zero(1, size) : NULL;

		/* The last server may have died between any two steps. */
		if (!size && slot->taken)
			slot->taken = false;
		each_inbox (inbox, journal)
			if (size && inbox->header.unique == slot->unique)
				inbox->header.len = 0;
		if (whole)
			file_read_at(journal->overflow_fd, whole, size, (uint64_t)i * JOURNAL_MAX_REQUEST);
		if (size)
			handle(context, whole ? whole : &slot->header, i);
	}
	each_inbox (inbox, journal) {
		if (inbox->header.len)
			handle(context, &inbox->header, -1);
		/* Also maps the page: a thread that is being killed can't, and the kernel would fail its
		 * request. */
		inbox->header.len = 0;
	}
}

unsigned journal_mark(struct front_journal *journal, uint64_t inode, unsigned added)
{
	_Atomic uint8_t *byte = &journal->marks[inode / 4];
	unsigned shift = inode % 4 * 2;

	return (added ? atomic_fetch_or(byte, added << shift) : *byte) >> shift & 3;
}

int front_send(int fd, uint64_t unique, int code, const void *head, size_t head_size, const void *data,
               size_t size)
{
	struct fuse_out_header header = {(uint32_t)(sizeof(header) + head_size + size), code, unique};
	struct iovec parts[] = {{&header, sizeof(header)}, {(void *)head, head_size}, {(void *)data, size}};

	return writev(fd, parts, ARRAY_SIZE(parts)) < 0 ? -errno : 0;
}

bool front_fail(int fd, const struct fuse_in_header *request, int status)
{
	return front_send(fd, request->unique, status, NULL, 0, NULL, 0) == 0;
}

void front_abandon(struct front_journal *journal, int fd)
{
	for (int i = 0; i < JOURNAL_SLOTS; i++)
		if (journal->slots[i].size)
			front_fail(fd, &journal->slots[i].header, -ENOTCONN);
	each_inbox (inbox, journal)
		if (inbox->header.len)
			front_fail(fd, &inbox->header, -ENOTCONN);
	fcntl(fd, F_SETFL, O_NONBLOCK);
	for (int i = 0; i < JOURNAL_SLOTS && journal_read(journal->inboxes, fd); i++)
		front_fail(fd, &journal->inboxes->header, -ENOTCONN);
}
