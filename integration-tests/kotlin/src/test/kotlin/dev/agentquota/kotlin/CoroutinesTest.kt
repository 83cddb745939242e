package dev.agentquota.kotlin

import dev.agentquota.Caller
import dev.agentquota.ManualTimeSource
import dev.agentquota.Permit
import dev.agentquota.Priority
import dev.agentquota.QuotaExceededException
import dev.agentquota.QuotaRequest
import dev.agentquota.Quotas
import dev.agentquota.annotation.AgentPriority
import dev.agentquota.annotation.AgentRun
import dev.agentquota.annotation.ConcurrencyQuota
import dev.agentquota.annotation.Cost
import dev.agentquota.annotation.RateLimited
import dev.agentquota.autoconfigure.QuotaAutoConfiguration
import kotlinx.coroutines.CompletableDeferred
import kotlinx.coroutines.Deferred
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.async
import kotlinx.coroutines.awaitCancellation
import kotlinx.coroutines.cancelAndJoin
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.first
import kotlinx.coroutines.flow.flow
import kotlinx.coroutines.flow.flowOf
import kotlinx.coroutines.flow.toList
import kotlinx.coroutines.launch
import kotlinx.coroutines.runBlocking
import kotlinx.coroutines.withContext
import kotlinx.coroutines.yield
import org.assertj.core.api.Assertions.assertThat
import org.assertj.core.api.Assertions.assertThatThrownBy
import org.junit.jupiter.api.AfterEach
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.Timeout
import org.springframework.context.annotation.AnnotationConfigApplicationContext

@Timeout(60)
class CoroutinesTest {
    open class Model {
        @ConcurrencyQuota(value = 1, quota = "slot")
        open suspend fun run(work: suspend () -> String): String = work()

        @ConcurrencyQuota(quota = "slot")
        open fun stream(chunks: Flow<Int>): Flow<Int> = chunks

        @RateLimited(value = "1000 tokens/day", quota = "llm", cost = [Cost(estimate = "#prompt.length() / 4", actual = "#result")])
        open suspend fun ask(prompt: String): Int {
            yield()
            return 7
        }

        @RateLimited(quota = "llm", cost = [Cost(estimate = "500", actual = "#result")])
        open suspend fun openStream(): Flow<Int> = flowOf(0, 120, 0)

        @RateLimited(quota = "llm", cost = [Cost(estimate = "500")])
        open suspend fun settleManually() {
            withContext(Dispatchers.IO) { Permit.current().settle("tokens", 3.0) }
        }

        @RateLimited(value = "1/day", key = "#user", fallback = "handleRefusal")
        open suspend fun callWithFallback(user: String): String = "fresh"

        private suspend fun handleRefusal(user: String, refusal: QuotaExceededException): String {
            yield()
            return "$user ${refusal.reason()}"
        }

        @RateLimited("9/day")
        open suspend fun getCaller(): Caller = Caller.current()
    }

    @AgentPriority(value = Priority.LOW, agent = "research")
    open class Research {
        open suspend fun <T> run(work: suspend () -> T): T = withContext(Dispatchers.Default) { work() }

        @AgentRun(id = "#id")
        @AgentPriority(user = "'ada'")
        open suspend fun <T> runTask(id: String?, work: suspend () -> T): T = withContext(Dispatchers.IO) { work() }
    }

    open class DeferredService {
        @ConcurrencyQuota(1)
        open fun start(): Deferred<String> = CompletableDeferred()
    }

    private val context = startContext(Model::class.java, Research::class.java)
    private val model = context.getBean(Model::class.java)
    private val quotas = context.getBean(Quotas::class.java)

    private fun startContext(vararg beans: Class<*>) =
        AnnotationConfigApplicationContext(*beans, ManualTimeSource::class.java, QuotaAutoConfiguration::class.java)

    private fun getInFlightCount() = quotas.snapshot("slot").inFlight()

    private fun getWaitingCount() = quotas.snapshot("slot").waiting().values.sum()

    private suspend fun waitUntil(condition: () -> Boolean) {
        while (!condition()) yield()
    }

    @AfterEach
    fun closeContext() = context.close()

    @Test
    fun `ends a run when its function returns or is cancelled`(): Unit = runBlocking {
        val research = context.getBean(Research::class.java)
        val gpu = Quotas.builder().quota("gpu") { it.set("kv-cache", "100k tokens") }.build()
        fun getActiveRunCount() = gpu.snapshot("gpu").kvCache()!!.activeRuns().toLong()
        fun callModel() = gpu.acquire(QuotaRequest.of("gpu").cost("input-tokens", 10.0)).close()

        val countInRun = research.runTask(null) {
            research.runTask(null) { callModel() }
            getActiveRunCount()
        }
        assertThat(countInRun).isOne()
        assertThat(getActiveRunCount()).isZero()

        val job = launch {
            research.runTask("task-17") {
                callModel()
                awaitCancellation()
            }
        }
        waitUntil { getActiveRunCount() == 1L && gpu.snapshot("gpu").inFlight() == 0L }
        job.cancelAndJoin()
        assertThat(getActiveRunCount()).isZero()
        gpu.close()
    }

    @Test
    fun `propagates the outermost run id and the user to a nested call on another thread`(): Unit = runBlocking {
        val research = context.getBean(Research::class.java)

        val nested = research.runTask("task-17") { research.runTask(null) { model.getCaller() } }

        assertThat(listOf(nested.run(), nested.user())).containsExactly("task-17", "ada")
    }

    @Test
    fun `a suspended call holds its slot and a waiter blocks no thread`(): Unit = runBlocking {
        val firstResult = CompletableDeferred<String>()
        val first = async { model.run { firstResult.await() } }
        val second = async { model.run { "second" } }
        waitUntil { getWaitingCount() == 1 }
        assertThat(getInFlightCount()).isOne()

        firstResult.complete("first")
        assertThat(listOf(first.await(), second.await())).containsExactly("first", "second")
        assertThat(getInFlightCount()).isZero()
    }

    @Test
    fun `cancelled and failed calls release their slots`(): Unit = runBlocking {
        val running = launch { model.run { awaitCancellation() } }
        val waiter = launch { model.run { error("must not run") } }
        waitUntil { getWaitingCount() == 1 }
        waiter.cancelAndJoin()
        assertThat(getWaitingCount()).isZero()
        running.cancelAndJoin()

        assertThat(runCatching { model.run { error("boom") } }.exceptionOrNull()).hasMessage("boom")
        assertThat(getInFlightCount()).isZero()
    }

    @Test
    fun `a flow holds its slot while it is collected`(): Unit = runBlocking {
        val stream = model.stream(flow {
            emit(getInFlightCount().toInt())
            awaitCancellation()
        })
        assertThat(getInFlightCount()).isZero()
        assertThat(stream.first()).isOne()
        assertThat(model.run { "free again" }).isEqualTo("free again")
    }

    @Test
    fun `costs settle from the result, a flow's elements or the current permit`(): Unit = runBlocking {
        model.ask("a prompt of some length")
        assertThat(model.openStream().toList()).containsExactly(0, 120, 0)
        model.settleManually()
        assertThat(quotas.snapshot("llm").total()[0].used()).isEqualTo(130.0)
    }

    @Test
    fun `invokes a private suspending fallback on refusal`(): Unit = runBlocking {
        assertThat(listOf(model.callWithFallback("ann"), model.callWithFallback("ann"))).containsExactly("fresh", "ann LIMIT")
    }

    @Test
    fun `propagates the caller across coroutine dispatchers`(): Unit = runBlocking {
        val research = context.getBean(Research::class.java)
        assertThat(research.run { Caller.current() }.agent()).isEqualTo("research")
        assertThat(research.run { model.getCaller() }.priority()).isEqualTo(Priority.LOW)
        assertThat(model.getCaller().agent()).isNull()
    }

    @Test
    fun `a Deferred return type with a concurrency limit fails startup`() {
        assertThatThrownBy { startContext(DeferredService::class.java) }.hasMessageContaining("outlives the method")
    }
}
