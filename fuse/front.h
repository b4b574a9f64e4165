/* The FUSE front end. The supervisor mounts; each server in turn serves the same descriptor. These calls are
 * for the loop's thread. */
#pragma once

#include "changes/layer.h"
#include "io/movers.h"

/* The requests that were read from the kernel and not answered yet, in memory that forked processes share, so
 * that a new server can answer those of one that died. */
struct front_journal;

/* NULL if there is no memory. Lasts as long as the process. */
struct front_journal *front_journal_new(uint32_t max_nodes, unsigned threads);
/* Whether a killed server may yet be given a request. */
bool front_is_reading(const struct front_journal *journal, pid_t server);
/* Fails every request that is waiting, when no server is left to answer. */
void front_abandon(struct front_journal *journal, int fd);

#define FRONT_APPARMOR_PLACES                                                                                \
	"AppArmor, as Ubuntu 25.04 and later set it up, lets fusermount3 mount only under your home, /mnt, " \
	"/media, /tmp and /run/user"

/* Says now why mounting would fail, where that can be known. */
int front_check(const char *mount_point, struct error *error);
/* Returns the FUSE descriptor, or -errno. Once in a process. */
int front_mount(const char *mount_point, const char *source_name, bool allow_other, bool writable,
                const struct front_journal *journal, struct error *error);

struct front;

struct front_config {
	int fd; /* stays the caller's */
	struct front_journal *journal;
	struct loop *loop;
	struct engine *engine;
	const char *socket_path;
	void (*ended)(void *context); /* DIR was unmounted */
	void *context;
	struct layer *layer;   /* NULL if the mount is read-only */
	struct movers *movers; /* to be stopped before the front end */
};

struct front *front_start(const struct front_config *config);
/* Fails the requests that are waiting. Takes NULL. Not during front_forget. */
void front_stop(struct front *front);

/* The engine's index may be replaced only while it is paused. Takes NULL. */
void front_pause(struct front *front, bool paused);
/* After a refresh to the index in `index_fd`: makes the kernel forget what has changed, and then calls
 * `done`. */
void front_forget(struct front *front, int index_fd, void (*done)(void *context), void *context);
/* For layer_config.forget. */
void front_forget_attributes(struct front *front, const struct index *index);
