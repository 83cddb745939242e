package dev.agentquota.store;

import static java.util.Objects.requireNonNull;

import java.math.BigDecimal;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeUnit;

/**
 * The part of a reservation that is known before its claim is decided, and that lets any node expire it. A store keeps
 * the admission time, the deadline, the owner and the receipts of the charged limits beside it. Immutable.
 *
 * <p>The methods define, for all stores, which records an expiry and a late settlement append.
 *
 * @param items the claim's items
 * @param estimates see {@link ReservationRequest#estimates}
 * @param settledUnits the units that were settled while it was open
 */
public record StoredReservation(
        ReservationId id, List<ClaimItem> items, List<StoredRecord> estimates, Set<String> settledUnits) {

    /** How long a {@linkplain Grant#detach detached} reservation stays open. */
    public static final long DETACHED_TIMEOUT_MICROS = TimeUnit.HOURS.toMicros(24);

    /** Creates the reservation of a claim that has a {@link ReservationRequest}. */
    public static StoredReservation of(ReservationId id, Claim claim) {
        return new StoredReservation(
                id,
                claim.getItems(),
                requireNonNull(claim.getReservationRequest()).estimates(),
                Set.of());
    }

    /** Returns this reservation after a settlement, which settles the units of its costs and of its records. */
    public StoredReservation withSettlement(Costs actual, List<StoredRecord> records) {
        Set<String> units = new HashSet<>(settledUnits);
        actual.forEach((unit, _) -> units.add(unit));
        records.forEach(record -> record.amounts().forEach(amount -> units.add(amount.unit())));
        return new StoredReservation(id, items, estimates, units);
    }

    /** Returns whether a settlement leaves no unit open, so that it resolves this reservation. */
    public boolean isResolvedBy(Costs actual, List<StoredRecord> records) {
        for (ClaimItem item : items) {
            if (!item.costs().reduceUnits(true, (resolved, unit) -> resolved && isSettled(unit, actual, records))) {
                return false;
            }
        }
        for (StoredRecord estimate : estimates) {
            for (RecordAmount amount : estimate.amounts()) {
                if (!isSettled(amount.unit(), actual, records)) {
                    return false;
                }
            }
        }
        return true;
    }

    private boolean isSettled(String unit, Costs actual, List<StoredRecord> records) {
        if (actual.hasUnit(unit) || settledUnits.contains(unit)) {
            return true;
        }
        for (StoredRecord record : records) {
            if (record.findAmount(unit) != null) {
                return true;
            }
        }
        return false;
    }

    /** Returns the records of an expiry: the open units at their estimates, under the reservation's id. */
    public List<StoredRecord> createExpiredRecords(long admittedAtMicros, long day) {
        return estimates.stream()
                .map(estimate -> new StoredRecord(
                        estimate.quota(),
                        id.toString(),
                        id,
                        RecordKind.EXPIRED,
                        admittedAtMicros,
                        day,
                        estimate.key(),
                        estimate.details(),
                        estimate.amounts().stream()
                                .filter(amount -> !settledUnits.contains(amount.unit()))
                                .toList(),
                        true,
                        estimate.waitMicros()))
                .filter(record -> !record.amounts().isEmpty())
                .toList();
    }

    /**
     * Converts the records of a settlement that follows the expiry to adjustments by the signed difference from the
     * estimates. A record that differs in no unit is omitted.
     */
    public List<StoredRecord> toAdjustments(List<StoredRecord> records) {
        return subtractEstimates(records, estimates);
    }

    /** Like {@link #toAdjustments}, for the given estimates. */
    public static List<StoredRecord> subtractEstimates(List<StoredRecord> records, List<StoredRecord> estimates) {
        return records.stream()
                .map(record -> record.withAmounts(
                        RecordKind.ADJUSTMENT,
                        record.amounts().stream()
                                .map(amount -> RecordAmount.of(
                                        amount.unit(),
                                        amount.amount()
                                                .subtract(getEstimate(estimates, record.quota(), amount.unit()))))
                                .filter(amount -> !amount.isZero())
                                .toList()))
                .filter(record -> !record.amounts().isEmpty())
                .toList();
    }

    private static BigDecimal getEstimate(List<StoredRecord> estimates, String quota, String unit) {
        for (StoredRecord estimate : estimates) {
            RecordAmount amount = estimate.quota().equals(quota) ? estimate.findAmount(unit) : null;
            if (amount != null) {
                return amount.amount();
            }
        }
        return BigDecimal.ZERO;
    }

    /** Returns whether this reservation has a selected key in {@code quota}. */
    public boolean hasKey(String quota, KeySelector selector) {
        return items.stream().anyMatch(item -> item.scope().getQuota().equals(quota) && selector.matches(item.key()))
                || estimates.stream()
                        .anyMatch(record -> record.quota().equals(quota) && selector.matches(record.key()));
    }

    /**
     * Returns this reservation after the erasure of the selected keys. Their records are anonymous. Their items keep
     * their indexes but have an empty key and no costs, so a settlement must skip their receipts.
     */
    public StoredReservation anonymize(String quota, KeySelector selector) {
        return new StoredReservation(
                id,
                items.stream()
                        .map(item -> item.scope().getQuota().equals(quota) && selector.matches(item.key())
                                ? ClaimItem.of(item.scope(), "", item.limits())
                                : item)
                        .toList(),
                estimates.stream()
                        .map(record -> record.quota().equals(quota) && selector.matches(record.key())
                                ? record.anonymize()
                                : record)
                        .toList(),
                settledUnits);
    }
}
