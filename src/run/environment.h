/* The variables that put the preload library and the Python hook into a command. They are set in our own
 * environment, beside what the user, or an outer launcher, put there. */
#pragma once

#include "client/client.h"
#include "run/layout.h"

/* Whether a mount at this point could be added; an outer launcher's may be in the way. */
int environment_check_mount(const char *point, bool fuse, struct error *error);
/* Removes what an outer launcher said of this point. False if it said nothing. */
bool environment_drop_mount(const char *point);
/* Tells the preload library about an attached mount. `typed` is DIR as the user gave it, or NULL. */
int environment_add_mount(const struct client *client, const char *point, const char *typed,
                          struct error *error);
/* `client` is any of the mounts. */
int environment_add_preload(const struct layout *layout, const struct client *client, struct error *error);
void environment_set_hook(const struct layout *layout, bool wanted, bool quiet);
