/* An `rclone rcd` of our own, as an http_service. The first request starts it, and it is started again if it
 * dies.
 *
 * It listens on loopback, behind a password that only this process knows. Unlike `rclone serve`, it caches
 * nothing, so each read sees the file's present size and time. A request with no path is a call, which its
 * query names. */
#pragma once

#include <sys/types.h>

#include "source/http/client.h"
#include "source/rclone/remote.h"

struct rclone_server {
	struct http_service service;
	struct remote remote;
	/* The owner sets these. */
	struct http_client *client;
	bool has_worked; /* so a failure is worth waiting out */

	struct loop *loop;
	char *folder; /* that it starts in */
	char password[33];
	pid_t child;   /* or 0 */
	unsigned port; /* 0 until it listens */
	uint64_t started;
	int log;
	struct loop_watch *watch;
	struct buffer unread; /* of its log */
	unsigned lines_shown;
	struct error last_words;
};

int rclone_server_open(struct rclone_server *server, const struct source_config *config, struct error *error);
/* Ends rclone. Also after rclone_server_open has failed. */
void rclone_server_close(struct rclone_server *server);
