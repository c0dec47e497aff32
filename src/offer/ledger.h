/*
 * The ledger counts the bytes of the served copies that readers hold, so that they can be set
 * against the arena's capacity. A claim is a read lock of that many bytes, somewhere in the arena's
 * marker file. So it needs no write to the arena, and it lapses when its holder dies.
 */
#ifndef OFFER_LEDGER_H
#define OFFER_LEDGER_H

#include <stdint.h>

struct claim;

/* `arena` is the descriptor of its folder. A claim of no bytes is NULL. A forked child shares it.
 */
int ledger_claim(int arena, uint64_t bytes, struct claim **out_claim);
void ledger_drop(struct claim *claim);

/* The sum of all claims, in all processes. */
int ledger_total(int arena, uint64_t *out_bytes);

#endif
