/* The working directory as the program should see it, remembered so that a relative path costs no system
 * call. Any thread may call. */
#pragma once

#include <limits.h>

#include "preload/hook.h"

enum cwd_kind {
	CWD_LOST,     /* removed, or too long to name */
	CWD_PLAIN,    /* in no mount */
	CWD_MOUNTED,  /* at a mount's own path */
	CWD_STAND_IN, /* in a skeleton, from which the kernel can follow no relative path */
};

/* `path` is absolute, with no links. Keeps errno. */
enum cwd_kind cwd_get(char path[PATH_MAX]);
/* Quick; false if it isn't known. */
bool cwd_is_plain(void);
/* Differs after every change; 0 if changes may go unseen. */
uint64_t cwd_serial(void);
/* Call after anything that may have changed the directory. */
void cwd_forget(void);
/* Call before anything that changes it with no hook. From then on the kernel is asked each time. */
void cwd_distrust(void);
