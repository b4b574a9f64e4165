/* The system's ssh: how to run it, and what it means when it fails. */
#pragma once

#include <sys/types.h>

#include "source/sftp/address.h"
#include "source/source.h"

struct ssh {
	struct ssh_address address;
	struct words command; /* the user's, then our options; ssh takes the first value it is given */
	char *place;          /* user, host and port, however they were spelled */
	char *master;         /* the path of the master's socket, or NULL */
};

/* Reads ssh's configuration. `runtime_folder` may be NULL. */
int ssh_init(struct ssh *ssh, const struct source_options *options, const char *runtime_folder,
             struct error *error);
void ssh_free(struct ssh *ssh);

bool ssh_has_master(const struct ssh *ssh);
/* Starts an SFTP session that asks no questions, over the master if there is one. Returns ssh's id, or
 * -errno. */
pid_t ssh_start(const struct ssh *ssh, int stream, int errors, struct error *error);
/* Records that a login wants a person, so that ssh_login needn't be refused again to find that out. */
void ssh_note_refusal(const struct ssh *ssh);

/* Turns what ssh wrote to stderr into a sentence. Returns -EKEYREJECTED if a person could help, -EAGAIN if
 * the server hung up as a busy one does, -EHOSTUNREACH if it is down, and other codes for other causes. */
int ssh_explain(const char *destination, const char *output, struct error *error);

/* See source_login and source_logout. */
int ssh_login(const struct source_options *options, const char *runtime_folder, struct error *error);
void ssh_logout(const struct source_options *options, const char *runtime_folder);
