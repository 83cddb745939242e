/** Turns the settlement, expiry or replay of a reservation into a commit, for all shared stores. No class here does I/O. */
@NullMarked
package dev.agentquota.store.remote.reservation;

import org.jspecify.annotations.NullMarked;
