/* A job that serves tensors which it was handed beforehand. See <npyfs/offer.h>. Thread-safe. */
#ifndef OFFER_SERVER_H
#define OFFER_SERVER_H

#include "provider/provider.h"

struct server;

/* `offers` comes from offers_new(). It is borrowed until server_close(). */
int server_new(npyfs_provider *offers, struct server **out_server);

/* Withdraws all offers. Accepts NULL. */
void server_close(struct server *server);

int server_offer(struct server *server, const char *name, npyfs_tensor *tensor);
int server_withdraw(struct server *server, const char *name);
int server_serve(struct server *server);

#endif
