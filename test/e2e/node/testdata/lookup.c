// Prints the first address that getaddrinfo finds for a name. The tests link it with musl and with glibc.
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
	struct addrinfo *found;
	char text[64];
	int err = argc == 2 ? getaddrinfo(argv[1], NULL, NULL, &found) : EAI_NONAME;
	if (!err)
		err = getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
	if (err) {
		fprintf(stderr, "%s\n", gai_strerror(err));
		return 2;
	}
	puts(text);
	return 0;
}
