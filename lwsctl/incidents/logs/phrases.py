"""The messages by which PyTorch, NCCL, Gloo, vLLM, SGLang, Ray, DeepSpeed, MPI, JAX and HCCL report a failure.

A phrase is lower-case text, in which `*` stands for any text and `{a,b}` for either. Matching one is a few searches
from left to right, so nothing backtracks. The first row that a line matches decides what it is.
"""

import re
from typing import NamedTuple

from lwsctl.incidents.logs.signatures import Role
from lwsctl.incidents.logs.signatures import Signature as S

KEYWORDS = (
    *("error", "exception", "fail", "fatal", "fault", "warn", "abort", "kill", "signal", "died", "dead", "exceed"),
    *("timeout", "timed out", "times out", "memory", "unable", "not ", "no ", "closed", "reset by", "refused"),
    *("denied", "xid", "fallen", "mismatch", "insufficient", "gated", "too old", "invalid", "must be", "lost "),
    *("vendor err", "_exc_err", "forbidden", "unreachable", "non-zero"),
    *("cancelled", "shutdown", "shut down", "sigterm", "sigquit", "is down", "unhealthy", "crashed"),
)
"""Every phrase holds one of these. A line with none is never looked at, which is what makes a scan quick."""

_FATAL_XIDS = "{46,48,54,62,63,64,74,79,92,94,95,110,119,120,136,140,143,149,154,155}"

_ROWS: tuple[tuple[Role, S | None, str], ...] = (
    (
        Role.NOISE,
        None,
        """
        tried to allocate more than 1eb memory
        no available shared memory broadcast block
        cuda kernel errors might be asynchronously reported
        nccl info*{error,fail,no ,not ,unable,closed,timeout,abort,memory}
        {userwarning,futurewarning,deprecationwarning}:
        {out of memory,no space left,connection refused,timed out}*{will retry,retrying,skipping,falling back}
        {caught,recovered from}*out of memory*{retry,skip,reduc,halv}
        {if you,in case you,to avoid,to prevent,may lead to,may cause,might cause}*out of memory error
        exception ignored in
        keyerror: '/{mp-,psm_,loky-}
        terminate called after throwing*error
        regarding sigterm received
        """,
    ),
    (
        Role.COMPLAINED,
        None,
        """
        nccl error in:*{unhandled cuda error,invalid usage}
        ncclunhandledcudaerror
        """,
    ),
    (
        Role.MISMATCHED,
        S.COLLECTIVE_MISMATCH,
        """
        enforce fail*{preamble.length,match expected size}
        detected mismatch between collectives
        nccl warn*message truncated
        """,
    ),
    (Role.MISMATCHED, None, "memory capacity is unbalanced"),
    (
        Role.ENDED,
        None,
        """
        cancelled at*due to {time limit,preemption,node failure,job requeue}
        srun: error: node failure on
        """,
    ),
    (Role.TRACEBACK, None, "zmqerror: address already in use"),
    (
        Role.SUMMARY,
        None,
        """
        received sigquit from a child process
        childfailederror
        engine core initialization failed
        workerproc initialization failed
        {enginedeaderror,asyncenginedeaderror,mqenginedeaderror,cancellederror,calledprocesserror}
        engine process failed to start
        {processraisedexception,raytaskerror}
        runtimeerror: {cancelled,event loop is closed,executor failed}
        """,
    ),
    (
        Role.STOPPED,
        None,
        """
        signalexception: process * got signal
        received {15,signals.sigterm,sigterm} death signal
        received signal {15,sigterm}
        received signal=sigterm
        api server: shutdown triggered
        sigterm received
        {step,job} * on * cancelled at
        """,
    ),
    (
        Role.LOCAL,
        S.SHARED_MEMORY_TOO_SMALL,
        """
        unexpected bus error encountered in worker
        is killed by signal: bus error
        dataloader's workers are out of shared memory
        unable to {write to,allocate shared memory,mmap,resize}*</torch_
        error while {creating,attaching to} shared memory segment
        {failed,unable} to {extend,allocate,create,open}*/dev/shm
        posix_fallocate failed*no space left
        no space left on device*{/dev/shm,/psm_}
        /dev/shm*no space left on device
        not enough {space,free space,memory}*/dev/shm
        object store size*exceeds /dev/shm size
        caught signal 7 (bus error
        fatal python error: bus error
        signal 7 (sigbus)
        """,
    ),
    (
        Role.LOCAL,
        S.DISK_FULL,
        """
        no space left on device
        disk quota exceeded
        pytorchstreamwriter failed writing file
        error*inline_container*unexpected pos
        {outofdiskerror,not enough disk space}
        error*{storagefull,database or disk is full}
        """,
    ),
    (
        Role.LOCAL,
        S.GPU_FAULT,
        f"""
        error*uncorrectable {{ecc,nvlink}}
        uncorrectable {{ecc,nvlink}} error
        {{cuda_error_ecc_uncorrectable,cuda_error_nvlink_uncorrectable,cuda_error_contained,cudaerroreccuncorrectable}}
        {{double bit,double-bit,multi-bit,hbm}} ecc error
        invalid access of peer gpu memory
        fallen off the bus
        xid (pci:*): {_FATAL_XIDS},
        unable to determine the device handle for gpu
        {{error,fail}}*{{gpu is lost,gpu requires reset}}
        {{error,fail}}*system not yet initialized
        {{cuda_error_system_not_ready,cudaerrorsystemnotready,cuda_error_hardware_stack_error}}
        {{cuda error:,cuda failure,hip error:}}*unspecified launch failure
        cuda error: unknown error
        error*cuda unknown error
        error*device(s) is/are busy or unavailable
        error*devices are busy or unavailable
        hw exception by gpu node
        error*{{gpu hang,hbm multi bit ecc,npu is lost,device lost}}
        """,
    ),
    (
        Role.LOCAL,
        S.DRIVER_MISMATCH,
        """
        {error,fail}*unsupported display driver / cuda driver combination
        driver version is insufficient for cuda runtime
        nvidia driver on your system is too old
        driver/library version mismatch
        {error,fail}*forward compatibility was attempted on non supported hw
        no kernel image is available for execution
        {error,fail}*ptx was compiled with an unsupported toolchain
        cuda_error_{system_driver_mismatch,unsupported_ptx_version,compat_not_supported_on_device}
        cudaerror{insufficientdriver,systemdrivermismatch,unsupportedptxversion}
        error*found no nvidia driver on your system
        error*{libcuda,libcudart,libcudnn,libcublas,libnvidia-ml}.so*cannot open shared object
        error*undefined symbol: {__nvjitlink,cuda,cugetproc,nccl}
        error*unsatisfied condition: cuda>=
        cuda version*{does not match,mismatches} the version*{torch,pytorch}
        {hiperrornobinaryforgpu,hip error: invalid device function}
        error*cudnn version incompatibility
        """,
    ),
    (
        Role.LOCAL,
        S.GPU_OUT_OF_MEMORY,
        """
        {cuda,hip,npu,xpu} out of memory
        {cuda,hip} error: out of memory
        cuda failure*out of memory
        {torch.outofmemoryerror,torch.cuda.outofmemoryerror,cuda_error_out_of_memory,cudaerrormemoryallocation}
        {cublas,cudnn}_status_alloc_failed
        failed to cuda {calloc,malloc}
        resource_exhausted:*out of memory
        resourceexhaustederror*oom when allocating
        no available memory for the cache blocks
        error*kv cache is needed, which is larger than the available
        error*larger than the maximum number of tokens that can be stored in kv cache
        free memory on device*is less than desired gpu memory utilization
        not enough memory. please try to increase --mem-fraction-static
        {prefill,decode} out of memory
        {ran out of memory in memory space,exceeded hbm capacity}
        resource_exhausted:*{attempting to allocate,attempting to reserve}*not possible
        failed to allocate memory*{npu,device memory}
        """,
    ),
    (
        Role.LOCAL,
        S.MODEL_ACCESS_DENIED,
        """
        {gatedrepoerror,repositorynotfounderror,localtokennotfounderror}
        cannot access gated repo
        trying to access a gated repo
        {401,403} {client error,forbidden}*{huggingface.co,hf.co,modelscope,ngc.nvidia.com}
        hfhubhttperror*{401,403}
        is not a local folder and is not a valid model identifier
        invalid {user token,credentials in authorization header}
        error*invalid repository id or local directory specified
        error occurred ({accessdenied,403,invalidaccesskeyid}) when calling the {get,head,list}object
        does not have storage.objects.{get,list} access
        """,
    ),
    (
        Role.LOCAL,
        S.BAD_ARGUMENTS,
        """
        error: {unrecognized arguments,the following arguments are required,argument -,ambiguous option}
        error: {no such option,missing option,invalid value for}
        error*arguments are not used by the hfargumentparser
        {unrecognizedflagerror,illegalflagvalueerror,fatal flags parsing error}
        error*number of attention heads*must be divisible by
        assertionerror*is not divisible by
        error*{tp_size,tensor parallel size,world size,world_size,global batch size}*{divisible,must be}
        error*user-specified {max_model_len,context_length}*is greater than
        error*max_num_batched_tokens*is smaller than max_model_len
        error*check batch related parameters
        validation error for {model,vllm,parallel,scheduler,cache,deepspeed}config
        error*model architectures*are not supported
        error*quantization method specified in the model config*does not match
        error*bfloat16 is only supported on gpus
        error*environment variable*expected, but not set
        cuda error: invalid device ordinal
        {error,warn}*duplicate gpu detected
        could not override '*'
        {configcompositionexception,missingconfigexception}
        not enough slots available in the system
        """,
    ),
    (
        Role.LOCAL,
        S.FABRIC_ERROR,
        """
        listen on ip*port*fail
        call to ibv_{reg_mr,create_cq,create_qp,open_device,alloc_pd}*failed
        nccl warn*no socket interface found
        nccl warn*network {ib,aws libfabric,libfabric} not found
        nccl warn*got async*event*{port error,catastrophic,fatal}
        nccl warn net/ofi*{unable to register memory,failed to initialize,no eligible providers}
        failed to initialize the hccp process
        failed to bind the ip port
        network port is down
        """,
    ),
    (
        Role.LOCAL,
        S.RENDEZVOUS_FAILED,
        """
        server socket has failed to {listen,bind}
        error*{eaddrinuse,address already in use}
        error*gloo connectfullmesh failed*no error
        unable to find address for:
        no available node types can fulfill resource request*node:
        error*every node should have a unique ip address
        error*current node has no gpu available
        """,
    ),
    (
        Role.TIMED_OUT,
        S.RENDEZVOUS_FAILED,
        """
        timed out after*waiting for clients
        timed out initializing process group in store based barrier
        """,
    ),
    (
        Role.SHARED,
        S.RENDEZVOUS_FAILED,
        """
        client socket has {timed out,failed to connect to any}
        {rendezvoustimeouterror,rendezvousclosederror,diststoreerror: socket timeout}
        retrieving ncclunique*{timeout,error}
        waitforinput: socket*timed out
        error*connectfullmesh
        ssh: could not resolve hostname
        ssh: connect to host*{refused,timed out,no route}
        {host key verification failed,permission denied (publickey}
        {orte,prte} was unable to reliably start
        {cannot provide a placement group,no available node types can fulfill}
        error*number of required gpus exceeds the total number of available
        error*{failed to connect to gcs,unable to connect to gcs,could not find any running ray instance}
        {ray cluster,all ray workers,ray workers to be active}*{timeout,timed out}
        timed out*{ray cluster,engines to send initial message,engine core processes to start}
        did not receive response from front-end process within
        deadline_exceeded*{registertask,barrier timed out}
        socket.gaierror
        """,
    ),
    (
        Role.SHARED,
        S.FABRIC_ERROR,
        """
        got completion*{with error,vendor err}
        call to ibv_*failed
        {ibv_wc_retry_exc_err,transport retry counter exceeded}
        nccl warn*{net/ib,net/ofi,wrong type}
        {socketstartconnect,socketpollconnect}*{no route to host,network is unreachable,timed out,exceeded}
        {getting socket times out,wait socket establish timeout}
        {ei0006,ei0009,ei0013,error cqe}*{error,fail,timeout}
        ucx*error*{destination is unreachable,transport retry}
        {nvshmem,deepep}*error*{ibgda,ibrc,transport}
        """,
    ),
    (
        Role.TIMED_OUT,
        S.COLLECTIVE_TIMEOUT,
        """
        watchdog caught collective operation timeout
        timeout at nccl work
        watchdog*{got stuck,hang}*{abort,error,timeout,fatal}
        heartbeat monitor timed out
        timed out waiting*ms for {recv,send} operation to complete
        failed to pass monitoredbarrier
        other ranks that didn't finish loading*fail
        watchdog timeout (self.watchdog_timeout
        {raychanneltimeouterror,hccl execution timeout}
        rpc call to*timed out
        {ei0002,notify register}*{times out,timeout}
        deepep*timeout*{dispatch,combine,recv}
        hccl*task timeout occurred
        synchronize*failed*{stream sync timeout,task timeout}
        """,
    ),
    (
        Role.NOISE,
        None,
        """
        {received,observed}*dump signal
        some nccl operations have failed or timed out
        failure detected by watchdog at work sequence
        stack trace of the failed collective not found
        exception (either an error or timeout) detected by watchdog
        """,
    ),
    (
        Role.LOST_PEER,
        S.PEER_LOST,
        """
        connection {closed,reset} by {peer,remote peer}
        {ncclremoteerror,remote process exited or there was a network error}
        socket{startconnect,pollconnect}*connection refused
        {failed to recv, got 0 bytes,connection was likely closed}
        error*{broken pipe,socket closed}
        {rendezvousconnectionerror,actordiederror,rayactorerror,actorunavailableerror,nodediederror}
        has been marked dead because the detector
        {jax distributed service detected fatal errors,polled an error from coordination service}
        {orte,prte} has lost communication with a remote daemon
        communicator was aborted
        a worker died or was killed while executing
        /task:* heartbeat timeout
        tasks are unhealthy (stopped sending heartbeats)
        horovod has been shut down
        """,
    ),
    (
        Role.SHARED,
        S.FABRIC_ERROR,
        """
        {ncclsystemerror,ncclinternalerror}
        nccl error*{unhandled system error,internal error}
        """,
    ),
    (
        Role.KILLED,
        None,
        """
        failed (exitcode: -{4,6,7,8,9,11})
        {terminated with,exited on} signal {sigkill,sigsegv,sigbus,sigabrt,sigill,4,6,7,9,11}
        {segmentation fault,aborted,bus error} (core dumped)
        error*exits with return code = -{4,6,7,8,9,11}
        is killed by signal: killed
        : line *: * killed
        worker proc * died unexpectedly (exit code: -{4,6,7,8,9,11})
        {scheduler,subprocess} * {is dead,crashed,died}*exit code*-{4,6,7,8,9,11}
        srun: error: *: task*: {killed,segmentation fault,bus error,out of memory}
        """,
    ),
    (
        Role.SUMMARY,
        None,
        """
        failed (exitcode:
        worker proc * died unexpectedly
        srun: error: *: exited with exit code
        error*exits with return code
        {mpirun,prterun} detected that one or more processes exited with non-zero
        """,
    ),
)


class Phrase(NamedTuple):
    role: Role
    signature: S | None
    parts: tuple[str, ...]
    anchor: str
    """Its longest stretch without a digit. Lines that differ only in their numbers hold the same anchors."""

    def is_in(self, line: str) -> bool:
        position = 0
        for part in self.parts:
            if (position := line.find(part, position)) < 0:
                return False
            position += len(part)
        return True


def _expanded(phrase: str) -> list[str]:
    choice = re.search(r"\{([^{}]*)\}", phrase)
    if choice is None:
        return [phrase]
    options = re.split(r",(?! )", choice[1])
    return [spelling for option in options for spelling in _expanded(phrase.replace(choice[0], option, 1))]


PHRASES = tuple(
    Phrase(role, signature, tuple(text.split("*")), max(re.split(r"[*0-9]", text), key=len))
    for role, signature, lines in _ROWS
    for line in lines.strip().splitlines()
    for text in _expanded(line.strip())
)
