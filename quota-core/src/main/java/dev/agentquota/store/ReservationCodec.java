package dev.agentquota.store;

import dev.agentquota.limit.LimitSet;
import dev.agentquota.limit.LimiterStateCodec;
import java.util.List;
import java.util.Set;

/** The binary form of a {@link StoredReservation}. All stores persist these bytes, so the layout must not change. */
public final class ReservationCodec {
    private static final List<ClaimItem.LimitFilter> LIMIT_FILTERS = List.of(
            ClaimItem.LimitFilter.ALL,
            ClaimItem.LimitFilter.RATES,
            ClaimItem.LimitFilter.CONCURRENCY,
            ClaimItem.LimitFilter.BUDGETS);

    private ReservationCodec() {}

    public static byte[] encode(StoredReservation reservation) {
        return write(reservation, new BinaryWriter(512)).toByteArray();
    }

    public static BinaryWriter write(StoredReservation reservation, BinaryWriter writer) {
        return writer.writeLong(reservation.id().nodeId())
                .writeLong(reservation.id().sequence())
                .writeList(reservation.items(), ReservationCodec::writeItem)
                .writeList(reservation.estimates(), RecordCodec::write)
                .writeList(reservation.settledUnits(), (unit, out) -> out.writeString(unit));
    }

    /** Decodes a reservation. Its items can be settled but not claimed again: they keep only what a settlement reads. */
    public static StoredReservation decode(byte[] bytes) {
        BinaryReader in = new BinaryReader(bytes);
        return new StoredReservation(
                new ReservationId(in.readLong(), in.readLong()),
                in.readList(ReservationCodec::readItem),
                in.readList(RecordCodec::read),
                Set.copyOf(in.readList(BinaryReader::readString)));
    }

    private static void writeItem(ClaimItem item, BinaryWriter out) {
        UsageScope scope = item.scope();
        out.writeString(scope.getQuota())
                .writeString(scope.getName())
                .writeString(scope.getTier())
                .writeString(scope.getShard())
                .writeDouble(scope.getRules().alertThreshold())
                .writeNullableString(item.key())
                .writeBytes(LimiterStateCodec.encodeLimits(item.limits()))
                .writeLong(LIMIT_FILTERS.indexOf(item.limitFilter()));
        item.costs()
                .forEach((unit, amount) -> out.writeBoolean(true)
                        .writeString(unit)
                        .writeDouble(amount)
                        .writeDouble(item.costs().getBudgetAmount(unit)));
        out.writeBoolean(false);
    }

    private static ClaimItem readItem(BinaryReader in) {
        String quota = in.readString();
        String name = in.readString();
        String tier = in.readString();
        UsageScope.QuotaRules rules =
                new UsageScope.QuotaRules(Integer.MAX_VALUE, in.readString(), null, 0, List.of(tier), in.readDouble());
        String key = in.readNullableString();
        LimitSet limits = LimiterStateCodec.decodeLimits(in.readBytes());
        ClaimItem.LimitFilter limitFilter = LIMIT_FILTERS.get(in.readInt());
        Costs costs = Costs.NONE;
        while (in.readBoolean()) {
            costs = costs.with(in.readString(), in.readDouble(), in.readDouble());
        }
        return new ClaimItem(
                new UsageScope(quota, name, tier, rules), key, limits, costs, limitFilter, 0, 0, false, true);
    }
}
