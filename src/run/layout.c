#include "run/layout.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/mem.h"
#include "configured-paths.h"

#define PRELOAD_LIBRARY "libmdsfs-preload.so"
#define SAMPLER_LIBRARY "libmds.so"

/* Takes the next part of `*path`, and returns its length; 0 at the end. */
static size_t next_part(const char **path)
{
	*path += strspn(*path, "/");
	return strcspn(*path, "/");
}

/* Tidies ".." away if the path exists. */
static char *join(const char *folder, const char *name)
{
	AUTO_FREE char *real = realpath(folder, NULL);

	return mem_printf("%s/%s", real ? real : folder, name);
}

/* `name` in the folder that lies from `home` as `configured` lies from the configured bindir. */
static char *relocate(const char *home, const char *configured, const char *name)
{
	AUTO_BUFFER struct buffer folder = {0};
	const char *bin = CONFIGURED_BINDIR;
	size_t length;

	while ((length = next_part(&bin)) && length == next_part(&configured) &&
	       !memcmp(bin, configured, length)) {
		bin += length;
		configured += length;
	}
	buffer_add_text(&folder, home);
	for (; (length = next_part(&bin)); bin += length)
		buffer_add_text(&folder, "/..");
	buffer_printf(&folder, "/%s", configured);
	return join(folder.data, name);
}

int layout_find(struct layout *layout, struct error *error)
{
	AUTO_FREE char *home = realpath("/proc/self/exe", NULL);

	if (!home)
		return error_set(error, -ENOENT,
		                 "can't find where mdsfs is installed: /proc/self/exe: %s; mount /proc",
		                 strerror(errno));
	*strrchr(home, '/') = '\0';
	AUTO_FREE char *built = mem_printf("%s/" LT_OBJDIR PRELOAD_LIBRARY, home);
	if (access(built, F_OK) == 0) {
		AUTO_FREE char *python = mem_printf("%s/" CONFIGURED_SRCDIR "/src/python",
		                                    CONFIGURED_SRCDIR[0] == '/' ? "" : home);

		layout->preload_library = mem_string(built);
		layout->sampler_library = mem_printf("%s/" LT_OBJDIR SAMPLER_LIBRARY, home);
		layout->python_startup = join(python, "startup");
	} else {
		layout->preload_library = relocate(home, CONFIGURED_PKGLIBDIR, PRELOAD_LIBRARY);
		layout->sampler_library = relocate(home, CONFIGURED_LIBDIR, SAMPLER_LIBRARY);
		layout->python_startup = relocate(home, CONFIGURED_PKGDATADIR, "python/startup");
	}
	return 0;
}

void layout_free(struct layout *layout)
{
	free(layout->preload_library);
	free(layout->sampler_library);
	free(layout->python_startup);
}
