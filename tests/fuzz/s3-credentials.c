/* The files in ~/.aws, and what a credential_process prints. */
#include <assert.h>
#include <string.h>

#include "source/s3/credentials.h"
#include "source/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUFFER struct buffer text = {0};
	AUTO_PROFILE struct profile profile = {0};
	struct aws_keys keys = {0};
	struct error error;

	buffer_add(&text, data, size);
	if (credentials_parse(&text, &keys, &error) == 0)
		assert(!strchr(keys.id, '\n') && (!keys.token || !strchr(keys.token, '\n')));
	credentials_free_keys(&keys);
	if (text_tidy(&text)) {
		profile_parse(text.data, NULL, "a", &profile.credentials);
		profile_parse(text.data, "profile", "a", &profile.config);
		profile_get(&profile, "s3.endpoint_url");
	}
	return 0;
}
