package dev.agentquota.store.redis;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import dev.agentquota.limit.BudgetStatus;
import dev.agentquota.limit.CreditBalance.CreditDraw;
import dev.agentquota.limit.Limit;
import dev.agentquota.store.Claim;
import dev.agentquota.store.ClaimItem;
import dev.agentquota.store.FairShare;
import dev.agentquota.store.UsageReading;
import dev.agentquota.store.WriteResult;
import dev.agentquota.store.redis.connection.RedisKeyLayout;
import dev.agentquota.store.redis.connection.Structs;
import dev.agentquota.store.remote.protocol.BatchReply;
import dev.agentquota.store.remote.protocol.ChargeReceipt;
import dev.agentquota.store.remote.protocol.OperationBatch;
import dev.agentquota.store.remote.protocol.OperationResult;
import dev.agentquota.store.remote.protocol.StoreOperation;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;

/** Decodes the reply of the decision script: packed doubles, and then the texts whose lengths are among them. */
final class RedisReplyDecoder {
    // Status codes, as in request.lua.
    private static final int EXECUTED = 0;
    private static final int EXPIRED = 1;

    // Result codes, as in claims.lua.
    private static final int GRANTED = 0;
    private static final int NO_CAPACITY = 1;
    private static final int TOO_MANY_KEYS = 2;
    private static final int SKIPPED = 4;

    /** Indexed by the codes in settlements.lua. */
    private static final List<WriteResult> WRITE_RESULTS =
            List.of(WriteResult.APPLIED, WriteResult.DUPLICATE, WriteResult.CONFLICT, WriteResult.REJECTED);

    private static final BudgetStatus.CreditStatus NO_CREDIT =
            new BudgetStatus.CreditStatus(BigDecimal.ZERO, BigDecimal.ZERO, BigDecimal.ZERO, false);

    private final ByteBuffer buffer;
    private final ByteBuffer texts;

    RedisReplyDecoder(byte[] bytes) {
        buffer = Structs.wrap(bytes).position(Double.BYTES);
        texts = Structs.wrap(bytes);
    }

    BatchReply decodeReply(OperationBatch batch) {
        int status = readInt();
        long time = readLong();
        texts.position(readInt() * Double.BYTES);
        if (status != EXECUTED) {
            return status == EXPIRED
                    ? new BatchReply(BatchReply.Status.EXPIRED, time, List.of())
                    : BatchReply.ofDataLoss(time, readLong());
        }
        List<OperationResult> results = new ArrayList<>(batch.operations().size());
        while (results.size() < batch.operations().size()) {
            StoreOperation operation = batch.operations().get(results.size());
            // A negative code is the negated number of identical claims that were granted together.
            if (operation instanceof StoreOperation.Acquire acquire && buffer.getDouble(buffer.position()) < 0) {
                int claimCount = -readInt();
                results.addAll(Collections.nCopies(claimCount, readGrant(acquire.claim())));
            } else {
                results.add(readResult(operation));
            }
        }
        return new BatchReply(BatchReply.Status.EXECUTED, time, results);
    }

    private OperationResult readResult(StoreOperation operation) {
        return switch (operation) {
            case StoreOperation.Acquire acquire ->
                switch (readInt()) {
                    case GRANTED -> readGrant(acquire.claim());
                    case NO_CAPACITY -> readDenial(acquire.claim());
                    case TOO_MANY_KEYS -> new OperationResult.TooManyKeys(readInt());
                    case SKIPPED -> OperationResult.NOTHING;
                    default -> new OperationResult.Retry(readLong(), readUsage(acquire.claim()));
                };
            case StoreOperation.Commit commit -> readCommit(commit);
            case StoreOperation.Check check ->
                readInt() == NO_CAPACITY ? readDenial(check.claim()) : OperationResult.NOTHING;
            case StoreOperation.Settle settle -> createUsage(readUpdate(settle).used(), WriteResult.APPLIED);
            case StoreOperation.ApplyCredit apply -> readBalanceChange(apply.item(), apply.isErased() ? 0 : 1);
            case StoreOperation.ApplyCorrection apply ->
                readBalanceChange(
                        apply.item(),
                        apply.items().size() * apply.correction().amounts().size());
            case StoreOperation.Inspect inspect -> readInspection(inspect.item());
            case StoreOperation.Delete delete ->
                createUsage(new double[delete.item().limits().size()], WriteResult.APPLIED);
            case StoreOperation.ItemOperation itemOperation -> {
                WriteResult writeResult = switch (itemOperation) {
                    case StoreOperation.RaiseAlert _, StoreOperation.OfferSlot _ -> WRITE_RESULTS.get(readInt());
                    default -> WriteResult.APPLIED;
                };
                yield createUsage(readUsage(itemOperation.item()), writeResult);
            }
        };
    }

    private static OperationResult createUsage(double[] used, WriteResult writeResult) {
        return new OperationResult.Usage(UsageReading.of(used), writeResult);
    }

    private OperationResult readCommit(StoreOperation.Commit commit) {
        if (readBoolean()) {
            byte[] entry = readText();
            return new OperationResult.Conflict(
                    entry.length == 0
                            ? null
                            : ReservationFormat.decodeRevised(
                                    requireNonNull(commit.reservationChange()).id(), entry));
        }
        List<OperationResult.UpdateResult> updates =
                new ArrayList<>(commit.updates().size());
        for (StoreOperation.LimitUpdate update : commit.updates()) {
            updates.add(readUpdate(update));
        }
        return new OperationResult.Committed(updates);
    }

    private OperationResult.UpdateResult readUpdate(StoreOperation.LimitUpdate update) {
        double[] used = readUsage(update.item());
        double held = readUnits(update.item().limits().get(update.limitIndex()));
        return readBoolean()
                ? new OperationResult.UpdateResult(used, held, readDraw(), Structs.readAmount(buffer))
                : new OperationResult.UpdateResult(used, held, CreditDraw.NONE, BigDecimal.ZERO);
    }

    private OperationResult readBalanceChange(ClaimItem item, int drawCount) {
        WriteResult writeResult = WRITE_RESULTS.get(readInt());
        List<CreditDraw> draws = new ArrayList<>(drawCount);
        for (int i = 0; writeResult == WriteResult.APPLIED && i < drawCount; i++) {
            draws.add(readDraw());
        }
        return new OperationResult.Usage(UsageReading.of(readUsage(item)), writeResult, draws);
    }

    private CreditDraw readDraw() {
        return new CreditDraw(Structs.readAmount(buffer), Structs.readAmount(buffer), false);
    }

    private OperationResult readInspection(ClaimItem item) {
        boolean isLockedOut = readBoolean();
        boolean isLive = readBoolean();
        String tier = RedisKeyLayout.unescape(new String(readText(), UTF_8));
        double[] used = readUsage(item);
        List<BudgetStatus> budgets = IntStream.range(0, item.limits().size())
                .filter(i -> TemplateEncoder.isEnforcedBudget(item, i))
                .mapToObj(i -> readBudgetStatus(item, i))
                .toList();
        return new OperationResult.Usage(
                new UsageReading(used, isLive ? tier : null, isLockedOut, budgets), WriteResult.APPLIED);
    }

    private BudgetStatus readBudgetStatus(ClaimItem item, int limitIndex) {
        Limit budget = item.limits().get(limitIndex);
        double used = readUnits(budget);
        double unsettled = readUnits(budget);
        int surplusNanos = (int) readLong();
        long resetsAt = readLong();
        BudgetStatus.CreditStatus credit = readBoolean()
                ? new BudgetStatus.CreditStatus(
                        Structs.readAmount(buffer),
                        Structs.readAmount(buffer),
                        Structs.readAmount(buffer),
                        readBoolean())
                : NO_CREDIT;
        return new BudgetStatus(budget, item.usesCredit(budget), used, unsettled, surplusNanos, credit, resetsAt);
    }

    private OperationResult readGrant(Claim claim) {
        List<ChargeReceipt> receipts = new ArrayList<>(0);
        for (int itemIndex = 0; itemIndex < claim.size(); itemIndex++) {
            ClaimItem item = claim.getItem(itemIndex);
            for (int i = 0; i < item.limits().getNonLoanCount(); i++) {
                if (TemplateEncoder.hasReceipt(item, i)) {
                    receipts.add(ReservationFormat.readReceipt(buffer));
                }
            }
        }
        List<double[]> usage = readUsage(claim);
        List<FairShare.ClusterUsage> clusterUsages = new ArrayList<>(0);
        for (FairShare share : claim.getFairShares()) {
            clusterUsages.add(new FairShare.ClusterUsage(
                    share.quota(), buffer.getDouble(), buffer.getDouble(), buffer.getDouble() < 0));
        }
        return new OperationResult.Granted(receipts, usage, clusterUsages);
    }

    private OperationResult readDenial(Claim claim) {
        int itemIndex = readInt();
        int limitIndex = readInt();
        long wakeAfter = readLong();
        long retryAfter = readLong();
        return new OperationResult.NoCapacity(
                itemIndex,
                limitIndex,
                wakeAfter,
                retryAfter == 0 ? Limit.FOREVER : retryAfter,
                readLong(),
                TemplateEncoder.isEnforcedBudget(claim.getItem(itemIndex), limitIndex)
                        ? readBudgetStatus(claim.getItem(itemIndex), limitIndex)
                        : null,
                readUsage(claim));
    }

    private List<double[]> readUsage(Claim claim) {
        List<double[]> usage = new ArrayList<>(claim.size());
        for (int i = 0; i < claim.size(); i++) {
            usage.add(readUsage(claim.getItem(i)));
        }
        return usage;
    }

    private double[] readUsage(ClaimItem item) {
        double[] usage = new double[item.limits().size()];
        for (int i = 0; i < usage.length; i++) {
            usage[i] = readUnits(item.limits().get(i));
        }
        return usage;
    }

    private double readUnits(Limit limit) {
        return buffer.getDouble() / limit.getScale();
    }

    private boolean readBoolean() {
        return buffer.getDouble() != 0;
    }

    private int readInt() {
        return (int) buffer.getDouble();
    }

    private long readLong() {
        return Math.min(Limit.FOREVER, (long) buffer.getDouble());
    }

    private byte[] readText() {
        return Structs.readBytes(texts, readInt());
    }
}
