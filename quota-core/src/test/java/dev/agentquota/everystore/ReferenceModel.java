package dev.agentquota.everystore;

import dev.agentquota.Permit;
import dev.agentquota.everystore.ModelAccount.Charge;
import dev.agentquota.everystore.SimulatedCall.State;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Predicate;

/**
 * The expected state, derived from the actions of users and the outcomes that they observed. The model is updated
 * before the nodes for anything that frees capacity, and after them for an admission, so a race never causes a false
 * over-admission.
 */
final class ReferenceModel {
    private final ReferenceSettings settings = new ReferenceSettings();
    private final Map<ModelAccount.Id, ModelAccount> accounts = new HashMap<>();
    private final List<SimulatedCall> calls = new ArrayList<>();
    private final List<String> violations = new ArrayList<>();
    private final StringBuilder trace = new StringBuilder();
    private Instant now;

    ReferenceModel(Instant start) {
        now = start;
    }

    synchronized SimulatedCall onRequested(SimulatedCall.Parameters parameters, String methodName) {
        SimulatedCall call = new SimulatedCall(calls.size(), parameters);
        call.waitingSince = now;
        calls.add(call);
        appendTrace(call + " " + methodName + " " + parameters);
        return call;
    }

    synchronized void onAdmitted(SimulatedCall call, Permit permit) {
        appendTrace(call + " is admitted");
        call.permit = permit;
        chargeCall(call, true);
    }

    synchronized void onCancelled(SimulatedCall call) {
        appendTrace(call + " is cancelled");
        call.cancelled = true;
    }

    synchronized void onRefused(SimulatedCall call, Throwable error, boolean expected) {
        appendTrace(call + " ends with " + error);
        call.state = State.ENDED;
        if (!expected) {
            violations.add(call + " should not have ended with " + error);
        }
    }

    private void chargeCall(SimulatedCall call, boolean checkLimits) {
        Map<String, Integer> requiredAmounts = call.getRequiredAmounts();
        if (call.state == State.ACQUIRING) {
            requiredAmounts.putAll(call.parameters.estimates());
        }
        requiredAmounts.forEach((unit, amount) -> {
            Charge charge = new Charge(now, now, unit, amount);
            charge.amount = call.parameters.getReservedAmount(unit, amount);
            call.charges.put(unit, charge);
            for (ModelAccount.Id accountId : call.getAccountIds()) {
                Map<ModelLimitType, Integer> limits = getLimits(accountId, call.parameters.tier());
                getAccount(accountId).recordAdmission(charge, limits);
                limits.keySet().stream()
                        .filter(kind -> checkLimits
                                && amount > 0
                                && kind.unit.equals(unit)
                                && getAccount(accountId).isOverAdmitted(kind, now))
                        .forEach(kind -> violations.add("over-admission: %s brings %s of %s to %d of %d"
                                .formatted(call, kind, accountId, getUsed(accountId, kind), limits.get(kind))));
            }
        });
        call.state = State.RUNNING;
    }

    /**
     * Applies only the first settlement of {@code unit}. After the call is closed, an excess is charged but nothing is
     * refunded.
     */
    synchronized void onSettled(SimulatedCall call, String unit, int actual) {
        appendTrace(call + " settles " + actual + " " + unit);
        if (!call.settledUnits.add(unit)) {
            return;
        }
        Charge charge = call.charges.get(unit);
        int excess = actual - charge.amount;
        if (excess > 0) {
            call.getAccountIds().forEach(accountId -> {
                ModelAccount account = getAccount(accountId);
                // On a calendar budget, a call that precedes a reset counts in no period.
                boolean precedesReset = charge.amount > 0 && !account.hasCharge(charge);
                account.recordDebt(new Charge(now, precedesReset ? Instant.EPOCH : charge.chargedAt, unit, excess));
            });
        } else if (!call.closed) {
            charge.amount = actual;
        }
    }

    synchronized void onClosed(SimulatedCall call) {
        appendTrace(call + " closes");
        call.closed = true;
        call.parameters.estimates().forEach((unit, estimate) -> {
            if (!call.settledUnits.contains(unit)) {
                call.charges.get(unit).amount = estimate;
            }
        });
        releaseSlots(call, call.state == State.RUNNING ? State.ENDED : call.state);
    }

    synchronized void onSuspended(SimulatedCall call, String methodName) {
        appendTrace(call + " releases its slots by " + methodName);
        releaseSlots(call, State.SUSPENDED);
    }

    private static void releaseSlots(SimulatedCall call, State nextState) {
        call.charges.get(ModelLimitType.SLOTS.unit).amount = 0;
        call.state = nextState;
    }

    synchronized void onResumeRequested(SimulatedCall call) {
        appendTrace(call + " starts to reacquire its slots");
        call.state = call.closed ? State.ENDED : State.RESUMING;
        call.waitingSince = now;
    }

    /**
     * If {@code mayHaveKeptSlots}, the call may never have released its slots, so it may validly exceed a lowered
     * limit.
     */
    synchronized void onResumed(SimulatedCall call, Throwable error, boolean mayHaveKeptSlots) {
        if (call.closed) {
            call.state = State.ENDED;
        } else if (error != null) {
            onRefused(call, error, false);
        } else {
            appendTrace(call + " has reacquired its slots");
            chargeCall(call, !mayHaveKeptSlots);
        }
    }

    synchronized void changeSettings(String description, Consumer<ReferenceSettings> change) {
        appendTrace(description);
        change.accept(settings);
    }

    /** Removes the overrides that have expired at {@code time}, and returns whether there were any. */
    synchronized boolean expireOverrides(Instant time) {
        return settings.expireOverrides(time);
    }

    /** A null {@code key} resets the total and every key. */
    synchronized void resetUsage(String quota, String key) {
        appendTrace("reset of " + new ModelAccount.Id(quota, key));
        accounts.forEach((accountId, account) -> {
            if (accountId.quota().equals(quota) && (key == null || key.equals(accountId.key()))) {
                account.resetUsage();
            }
        });
    }

    synchronized Instant advanceTick() {
        now = now.plus(SteppingClock.TICK);
        appendTrace("time=" + now);
        return now;
    }

    /** Records that the store has applied all events so far. */
    synchronized void markQuiescent() {
        appendTrace("--");
        accounts.values().forEach(ModelAccount::markQuiescent);
    }

    synchronized Instant getCurrentTime() {
        return now;
    }

    /** Runs {@code filter} outside the lock, because it may wait for a store thread that reports to this model. */
    List<SimulatedCall> findCalls(Predicate<SimulatedCall> filter) {
        return copyCalls().stream().filter(filter).toList();
    }

    private synchronized List<SimulatedCall> copyCalls() {
        return List.copyOf(calls);
    }

    synchronized Map<ModelLimitType, Integer> getLimits(ModelAccount.Id accountId, String callerTier) {
        return settings.getLimits(accountId, callerTier);
    }

    synchronized int getUsed(ModelAccount.Id accountId, ModelLimitType kind) {
        return getAccount(accountId).getUsed(kind, now);
    }

    /** Returns whether the account has capacity for a waiting call. A cost of 0 always fits. */
    synchronized boolean hasCapacity(ModelAccount.Id accountId, SimulatedCall call) {
        Map<String, Integer> requiredAmounts = call.getRequiredAmounts();
        return getLimits(accountId, call.parameters.tier()).entrySet().stream()
                .filter(limit -> requiredAmounts.containsKey(limit.getKey().unit))
                .allMatch(limit -> getUsed(accountId, limit.getKey()) + requiredAmounts.get(limit.getKey().unit)
                        <= limit.getValue());
    }

    synchronized boolean hasCapacity(SimulatedCall call) {
        return call.getAccountIds().stream().allMatch(accountId -> hasCapacity(accountId, call));
    }

    synchronized List<String> getViolations() {
        return List.copyOf(violations);
    }

    synchronized void appendTrace(String event) {
        trace.append(event).append('\n');
    }

    synchronized String getTrace() {
        return trace.toString();
    }

    private ModelAccount getAccount(ModelAccount.Id accountId) {
        return accounts.computeIfAbsent(accountId, _ -> new ModelAccount());
    }
}
